import json
from math import sqrt

import pytest
from edge_traffic import capture, download, hello, run
from make_models import LARGE, SMALL, STRANGE, size_model


def report(capsys, *words):
    status, out, err = run(capsys, "evaluate", *words, "--json")
    assert status == 0, err
    return json.loads(out)


def table(path, *packets):
    lines = (f"{time},{length},0,{flow},{label}" for time, length, flow, label in packets)
    path.write_text("\n".join(["time,length,direction,flow,label", *lines]))
    return path


def test_the_score_by_hand(capsys, tmp_path, model):
    path = table(
        tmp_path / "t.csv",
        (0.1, LARGE, 1, "youtube"),  # right
        (1.1, LARGE, 2, "Google Search"),  # half of this window is wrong
        (1.2, SMALL, 3, "Google Search"),
        (2.1, STRANGE, 4, "youtube"),  # declined: wrong in two columns
    )
    found = report(capsys, model, path)
    assert found["rmse"] == pytest.approx(sqrt((0 + 2 * 0.25 + 2) / 6))
    assert found["constant_rmse"] == pytest.approx(sqrt(2 / 9))
    assert found["classes"]["google-search"]["rmse"] == pytest.approx(sqrt(0.25 / 3))
    assert found["unknown_share"] == pytest.approx(1 / 3)
    assert (found["labelled_share"], found["recordings"]) == (1, {"column": 1})
    assert "RMSE 0.6455" in run(capsys, "evaluate", model, path)[1]


def test_a_handshake_is_the_truth_from_the_flows_start_and_never_the_estimate(
    capsys, tmp_path, model
):
    flow = download(50_000, LARGE, [0, 1, 2], 4), hello(50_000, "www.google.com", 1.5)
    found = report(capsys, model, capture(tmp_path / "a.pcap", *flow))
    assert (found["rmse"], found["scored_windows"], found["labelled_share"]) == (1, 3, 1)


def test_traffic_without_one_of_the_models_labels_is_left_out(capsys, tmp_path, model):
    packets = (0.1, LARGE, 1, "youtube"), (0.2, SMALL, 2, ""), (0.3, SMALL, 3, "zoom")
    path = table(tmp_path / "t.csv", *packets, (1.1, LARGE, 1, "youtube"))
    found = report(capsys, model, path)
    assert (found["rmse"], found["scored_windows"]) == (0, 2)
    assert found["labelled_share"] == pytest.approx(0.5)
    assert found["foreign_labels"] == {"zoom": pytest.approx(0.25)}
    blind = report(capsys, model, path, "--blind")
    assert (blind["rmse"], blind["scored_windows"], blind["mode"]) == (0, 1, "blind")


def test_subfolders_are_labels_and_files_are_separate_recordings(capsys, tmp_path, model):
    root = tmp_path / "traffic"
    capture(root / "YouTube" / "a.pcap", download(1, LARGE, [0, 1, 2]))
    capture(root / "YouTube" / "b.pcap", download(1, SMALL, [0.5]))
    capture(root / "Google Search" / "c.pcap", download(1, SMALL, [0]))
    found = report(capsys, model, root)
    assert found["rmse"] == pytest.approx(sqrt(2 / 10))
    assert found["recordings"] == {"subfolder": 3}
    assert report(capsys, model, *root.iterdir())["rmse"] == found["rmse"]
    assert "overlap" in run(capsys, "evaluate", model, root, "--one-link")[2]
    assert "nothing to score" in run(capsys, "evaluate", model, root, "--labels", "handshake")[2]
    assert "not column" in run(capsys, "evaluate", model, root, "--labels", "column")[2]


def test_one_link_carries_a_name_into_the_next_file(capsys, tmp_path, model):
    capture(tmp_path / "d" / "1.pcap", hello(1, "youtube.com", 0), download(1, LARGE, [0.1]))
    capture(tmp_path / "d" / "2.pcap", download(1, LARGE, [1, 2]))
    assert report(capsys, model, tmp_path / "d")["labelled_share"] == 0.5
    assert report(capsys, model, tmp_path / "d", "--one-link")["labelled_share"] == 1


def test_a_label_that_the_model_lacks_is_other_if_it_has_that_class(capsys, tmp_path):
    path = table(tmp_path / "t.csv", (0.1, LARGE, 1, "zoom"))
    found = report(capsys, size_model(tmp_path / "m", ("chat", "other")), path)
    assert (found["rmse"], found["classes"]["other"]["true_share"]) == (0, 1)
