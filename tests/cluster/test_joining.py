"""Commands on real processes, which find each other by flags."""

import json
import signal
import socket
import time

import pytest

from lamda_jax.data.store import TokenStore
from lamda_jax.loading import open_model
from lamda_jax.run_folder import RunFolder
from lamda_jax.training.journal import read_metrics
from scripts.loopback import finish, host_flags, start, start_hosts
from tests.data.corpora import snapshot, write_rows
from tests.interop.models import assert_same_weights
from tests.samples import assert_close


def codes(hosts):
    found = finish(hosts)
    for host in hosts:
        print(host.err)  # Shown if the test fails.
        assert "Traceback" not in host.err
    return found


def complaints(hosts):
    return [host.err.rpartition("lamda: ")[2] for host in hosts]


def succeed(hosts):
    """What the first printed, once the others have printed nothing."""
    assert codes(hosts) == [0] * len(hosts)
    assert not any(host.out or "parameters" in host.err for host in hosts[1:])
    return [json.loads(line) for line in hosts[0].out.splitlines()]


def weights(run):
    model = open_model(run)
    return {name: model.read(name, ()) for name in model.config.parameters()}


def untimed(run):
    return [row | {"tokens_per_second": 0, "utilisation": 0} for row in read_metrics(run)]


def test_four_hosts_train_as_one_does_and_each_saves_its_share(workspace):
    """Each source is one file, and some have fewer validation rows than there are hosts."""
    flags = workspace.flags("MeshShape.fsdp=4", "Keep.save_every=6", run="four")
    assert succeed(start_hosts(4, ["train", "--json", *flags]))[0]["step"] == 6
    assert_close(untimed("four"), untimed("run"))
    assert_close(weights("four"), weights("run"))
    saved = workspace.path / "four/checkpoints/6/weights"
    sizes = [sum(map(len, snapshot(saved / f"ocdbt.process_{host}").values())) for host in range(4)]
    assert max(sizes) < 0.4 * sum(sizes)
    store = TokenStore.open("store")
    assert any(len(store.validation(source, 48)[0]["decoder_positions"]) < 4 for source in store.shares)


COUNT_WHAT_IS_READ = """
import dataclasses, os
from lamda_jax.run_folder import RunFolder
whole = RunFolder.model
def model(folder, step):
    stored = whole(folder, step)
    def read(name, index):
        part = stored.read(name, index)
        os.write(2, b"read %d\\n" % part.size)  # In one piece, since several threads read.
        return part
    return dataclasses.replace(stored, read=read)
RunFolder.model = model
"""


def largest_share_read(hosts):
    read = [sum(int(line[5:]) for line in host.err.splitlines() if line.startswith("read ")) for host in hosts]
    return max(read) / open_model("run").config.num_parameters


def test_two_hosts_score_one_row_and_neither_reads_the_whole_model(workspace):
    words = ["score", "run", write_rows(workspace.path / "rows.jsonl", [{"prompt": "c4", "response": " 1"}]), "--json"]
    hosts = start_hosts(2, [*words, "--fsdp=2", "--cache-tokens=64"], first=COUNT_WHAT_IS_READ)
    (found,), (expected,) = succeed(hosts), succeed([start([*words, "--cache-tokens=64"])])
    assert found["logprob"] == pytest.approx(expected["logprob"], abs=1e-4)
    assert 0.5 <= largest_share_read(hosts) < 0.55  # Norms and the bias table are whole on each.


def test_one_of_two_hosts_exports(workspace):
    assert succeed(start_hosts(2, ["export", "run", "hf", "--json"])) == [{"out": "hf", "format": "hf", "step": 6}]
    assert_same_weights(open_model("hf"), open_model("run"))


def test_a_signal_to_one_host_stops_both_at_one_step(workspace):
    hosts = start_hosts(2, ["train", *workspace.flags("TRAIN_STEPS=2000", "Keep.save_every=2000", "MeshShape.fsdp=2")])
    while len(read_metrics("run")) < 8 and hosts[0].process.is_alive():
        time.sleep(0.05)
    hosts[1].signal(signal.SIGTERM)
    assert codes(hosts) == [143, 143]
    step = RunFolder.at("run").latest()
    assert set(complaints(hosts)) == {f"Stopped and saved at step {step}. The same command resumes.\n"}
    assert read_metrics("run")[-1]["step"] == step and not list(workspace.path.glob("run/.claim*"))


@pytest.mark.parametrize(
    ("present", "message"), [([0, 2], "Hosts 1, 3 of 4 did not join 127.0.0.1"), ([1], "Host 0 did not answer at 127")]
)
def test_a_host_that_never_joins_is_named(present, message):
    flags = host_flags(4)
    hosts = [start(["train", "--join-timeout=2", *flags[index]]) for index in present]
    assert codes(hosts) == [1] * len(hosts)
    assert all(message in one and "in 2 s" in one for one in complaints(hosts))


@pytest.mark.parametrize(
    ("count", "last", "message"),
    [
        (2, "--gin.SEED=1", "--gin.SEED is not set on host 0 and 1 on host 1"),
        (2, "--num-hosts=3", "--num-hosts is 2 on host 0 and 3 on host 1"),
        (3, "--host-id=1", "have --host-id=1"),
    ],
)
def test_hosts_with_different_commands_are_refused(count, last, message):
    *others, own = host_flags(count)
    hosts = [start(["train", *flags]) for flags in (*others, [*own, last])]
    assert codes(hosts) == [2] * count and all(message in one for one in complaints(hosts))


def in_own_folders(workspace, monkeypatch, words, text_of_gin_file, first=""):
    """Two hosts that run one command, each with its own disk."""
    hosts = []
    for index, flags in enumerate(host_flags(2)):
        (disk := workspace.path / f"disk{index}").mkdir()
        if (text := text_of_gin_file(index)) is not None:
            (disk / "own.gin").write_text(text)
        monkeypatch.chdir(disk)
        hosts.append(start([*words, "--gin_file=own.gin", *flags], first=first))
    return hosts


def test_hosts_with_different_gin_files_are_refused(workspace, monkeypatch):
    words = ["train", *workspace.flags(run="new")]
    hosts = in_own_folders(workspace, monkeypatch, words, lambda index: f"Schedule.peak = {index + 1}.0")
    assert codes(hosts) == [2, 2] and not (workspace.path / "new").exists()
    assert all("peak is 1.0 on host 0 and 2.0 on host 1" in one for one in complaints(hosts))


def test_a_folder_that_is_not_shared_is_refused(workspace, monkeypatch):
    words = ["train", *workspace.flags(), "--gin.MODEL_DIR=local"]
    first = "from lamda_jax import claims; claims.LEASE_SECONDS = 0.5"
    hosts = in_own_folders(workspace, monkeypatch, words, lambda index: "", first)
    assert codes(hosts) == [2, 2] and all("Host 1 does not see" in one for one in complaints(hosts))


def test_an_error_on_one_host_ends_the_other_with_its_cause(workspace, monkeypatch):
    first = "from lamda_jax.cluster import lifeline; lifeline.GRACE_SECONDS = 0.5"
    hosts = in_own_folders(workspace, monkeypatch, ["train", *workspace.flags()], ["", None].__getitem__, first)
    assert codes(hosts) == [2, 2]
    assert all(one.startswith("Host 1 of 2") and "no gin file own.gin" in one for one in complaints(hosts))


def test_a_stray_connection_does_not_disturb_the_roll_call():
    leader, other = host_flags(2)
    hosts = [start(["train", *leader])]
    while "Waiting" not in hosts[0].err and hosts[0].process.is_alive():
        time.sleep(0.05)
    with socket.create_connection(("127.0.0.1", int(leader[0].rpartition(":")[2]))) as stray:
        stray.sendall(b"GET /health HTTP/1.1\r\n\r\n")
    hosts.append(start(["train", *other]))
    assert codes(hosts) == [2, 2] and "2 hosts have joined" in hosts[0].err
    assert all(one.startswith("No gin file says what to run") for one in complaints(hosts))
