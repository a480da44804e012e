"""The line that each round prints."""

from fedquic_flower.federation.progress import Progress


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def delivery(gateways: int) -> str:
    return f"{counted(gateways, 'gateway')} {'has' if gateways == 1 else 'have'} the final model"


def selection_round(progress: Progress) -> str:
    last = progress.selection_rounds[-1]
    line = f"Steps 1-3  selection round {len(progress.selection_rounds)}: "
    line += counted(last["gateways"], "gateway")
    line += f", {last['selected']} of {len(progress.probabilities)} features"
    return line + (", settled" if last["settled"] else "")


def central_selection(progress: Progress, selector: str) -> str:
    kept = len(progress.working.features)
    return f"Steps 2-3  {selector} at the server: {kept} of {len(progress.probabilities)} features"


def model_round(progress: Progress) -> str:
    last = progress.rounds[-1]
    if progress.stop == "wanted error":
        return f"           the model of round {progress.best_round} has the wanted error"
    if last["change"] is None:
        return f"Steps 4-5  round {last['round']}: no gateway had anything to learn from"
    line = f"Steps 4-5  round {last['round']}: {counted(last['gateways'], 'gateway')}"
    line += f", {counted(last['rows'], 'row')}"
    line += f", weights changed {last['change']:.1%}"
    if last["screened_out"]:
        line += f"; harmful updates left out: {', '.join(last['screened_out'])}"
    return line


def verdict(progress: Progress) -> str:
    if progress.best_version == 0:
        return "Step 5     the guard keeps the first model: no merged one was shown to be as good"
    if progress.best_round == 0:
        return "Step 5     the guard keeps the server's model on the selected features"
    return f"Step 5     the guard keeps the model of round {progress.best_round}"
