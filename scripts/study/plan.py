"""Which runs the study makes. Runs in a setting share their data, and most share its features."""

ALL_LABELS = "data.named_share=1"
PAPER_NAMED = "method=paper method.named=true"
PAPER_WIDE = (
    "method.features=histograms method.server_steps=2500 method.server_rate=0.003 "
    "method.local_rate=0.003 method.selection.price=0.0002 method.selection.noise=0.1 "
    "method.selection.rounds=2 method.selection.masks=40 method.selection.every=null"
)
DRIFT = "data.drift=google-search data.named_share=0.2"
SERVICES = ("google-doc", "google-drive", "google-music", "google-search", "youtube")
CONCURRENCIES = (1, 30, 300)
FAULTS = ("scaled", "sign-flipped", "mislabelled", "inflated counts", "false error sums")
LOWER_BAR = 0.3  # for `unknown`, beside the default
HIDDEN = {"no life or opening": ("life", "opening")}

SETTINGS = {
    "twenty": "data=ucdavis data.path={ucdavis}",
    "five": "data=ucdavis data.path={ucdavis} data.server_flows=5 data.named_share=0.1",
    "requet": "data=requet data.path={requet}",
}

# The targets and their baselines come first, so that a study that is cut short still has them.
STAGES: list[tuple[str, dict[str, str]]] = [
    (
        "twenty",
        {
            "standard": "",
            "paper": "method=paper",
            "drift": f"{DRIFT} init_model={{standard}}",
        },
    ),
    (
        "five",
        {
            "standard": "",
            "named alone": "method.soft_weight=0",
            "nothing named": "data.named_share=0",
            "lean": "method=lean",
            "paper": "method=paper",
            "paper, named": PAPER_NAMED,
            "paper, all labels": f"method=paper {ALL_LABELS}",
            **dict.fromkeys(FAULTS, ""),
        },
    ),
    (
        "requet",
        {
            "standard": "",
            "paper": "method=paper",
            "paper, named": PAPER_NAMED,
            "all labels": ALL_LABELS,
            "alone": "",
            "no dropout": "method.input_dropout=0",
        },
    ),
    (
        "five",
        {
            "all labels": ALL_LABELS,
            "alone": "",
            "soft labels at once": "method.named_rounds=0",
            "no refresh": "method.refresh_steps=0",
            "no momentum": "method.momentum=0",
            "silent": "",
            "no screen": "method.screen=false",
            "lean, 3 rounds": "method=lean method.rounds=3 method.named_rounds=2",
            "lean, 12 rounds": "method=lean method.rounds=12 method.named_rounds=8",
        },
    ),
    (
        "twenty",
        {
            "all labels": ALL_LABELS,
            "paper, histograms": f"method=paper {PAPER_WIDE}",
            **dict.fromkeys(HIDDEN, ""),
            "no remixes": "method.remixes=[]",
            "left out": "data.leave_out={service}",
        },
    ),
]
