import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional

from ptykit.errors import InputError
from ptykit.training import checkpoints, team
from ptykit.training import trainer as training
from ptykit.training.trainer import Trainer

INPUTS = torch.randn(50, 4, generator=torch.Generator().manual_seed(0))
LABELS = (INPUTS[:, 0] > 0).long()


class Interrupted(Exception):
    pass


def lesson(folder=None, *, stop_at=None, labels=LABELS, rate=0.05, seed=0):
    """Two trainings, the second with a goal. Gives the final tensors, and the steps that were computed."""
    torch.manual_seed(0)
    network, trainer = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 2)), Trainer(seed, "cpu", folder)
    batches, computed = trainer.batches(len(INPUTS), 8), []

    def loss():
        computed.append((trainer.fits, trainer.step))
        if computed[-1] == stop_at and os.environ.get("RANK", "0") == "0":
            raise Interrupted
        chosen = next(batches)
        return functional.cross_entropy(network(INPUTS[chosen] + trainer.uniform(8, 4) / 10), labels[chosen])

    for until in None, lambda: trainer.step >= 15:
        options = {"steps": 30, "rate": rate, "decay": 0.1, "until": until, "every": 10, "description": ""}
        trainer.fit(network.parameters(), loss, state=network.buffers(), **options)
    return torch.cat([t.flatten() for t in (*network.state_dict().values(), next(batches))]).tolist(), computed


def weights(*values):
    return [torch.tensor(float(value), requires_grad=True) for value in values]


class TestFit:
    def test_a_goal_ends_it_after_a_fall_of_the_rate(self):
        (weight,), path = weights(0), []

        def until():
            assert not torch.is_grad_enabled()
            return len(path) >= 15

        def loss():
            path.append(weight.item())
            return -weight

        options = {"rate": 1, "constant": True, "description": "", "until": until, "every": 10}
        assert Trainer(0, "cpu").fit([weight], loss, steps=100, **options) == 24
        moves = torch.tensor([*path, weight.item()]).diff().tolist()
        assert moves == pytest.approx([1] * 20 + [0.8, 0.6, 0.4, 0.2], abs=1e-4)
        assert Trainer(0, "cpu").fit([weight], loss, steps=11, **options) == 11

    def test_groups_have_their_own_rates_and_may_get_no_gradient(self):
        slow, fast, idle = weights(0, 0, 0)
        groups = {1: [slow, idle], 3: [fast]}
        Trainer(0, "cpu").fit(groups, lambda: slow + fast, steps=5, rate=0.1, description="")
        assert slow < 0 and fast.item() == pytest.approx(3 * slow.item()) and idle == 0

    def test_a_constant_rate_is_plain_adam(self):
        ours, theirs = (INPUTS.clone().requires_grad_() for _ in range(2))
        Trainer(0, "cpu").fit([ours], lambda: ours.cos().sum(), steps=9, rate=0.001, constant=True, description="")
        adam = torch.optim.Adam([theirs], 0.001)
        for _ in range(9):
            adam.zero_grad()
            theirs.cos().sum().backward()
            adam.step()
        torch.testing.assert_close(ours, theirs, atol=1e-6, rtol=0)

    @pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
    def test_half_precision_as_far_as_a_cpu_shows_it(self, half, monkeypatch):
        pixels = torch.rand(2, 3, 300, 300)
        shifted = Trainer(0, "cpu").shifted(pixels)
        monkeypatch.setattr(training, "_half_precision", lambda device: half)
        trainer, weight = Trainer(0, "cpu"), torch.zeros(4, 2, requires_grad=True)

        def loss():
            assert trainer.step or torch.equal(trainer.shifted(pixels), shifted)
            logits = INPUTS @ weight
            assert logits.dtype == half
            # Unscaled, these gradients would round to zero in float16.
            return functional.cross_entropy(logits, LABELS) * 1e-6

        trainer.fit([weight], loss, steps=40, rate=0.1, description="")
        assert ((INPUTS @ weight).argmax(1) == LABELS).float().mean() > 0.9


class TestResuming:
    @pytest.fixture
    def often(self, monkeypatch):
        monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN", 0)
        monkeypatch.setattr(checkpoints, "SECONDS_WORTH_KEEPING", 0)
        monkeypatch.setattr(os, "fsync", lambda descriptor: None)

    @pytest.mark.parametrize("stop_at", [(1, 13), (2, 1), (2, 20), (2, 22)])
    def test_it_goes_on_where_it_was_and_ends_with_the_same_bits(self, stop_at, often, tmp_path):
        expected, steps = lesson()
        with pytest.raises(Interrupted):
            lesson(tmp_path, stop_at=stop_at)
        result, computed = lesson(tmp_path)
        assert result == expected
        assert computed == [step for step in steps if step >= stop_at or step[1] == 0]
        assert lesson(tmp_path) == (expected, [(1, 0), (2, 0)])

    @pytest.mark.parametrize("change", [{"rate": 0.06}, {"seed": 1}, {"labels": 1 - LABELS}])
    def test_another_trainings_checkpoint_is_ignored(self, change, often, tmp_path):
        lesson(tmp_path)
        assert lesson(tmp_path, **change) == lesson(**change)

    @pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:-999] + b"\xaa" + b[-998:]])
    def test_a_damaged_checkpoint_is_ignored(self, damage, often, tmp_path):
        expected = lesson(folder := tmp_path / "checkpoints")
        assert [path.stat().st_mode & 0o777 for path in folder.iterdir()] == [0o600, 0o600]
        for path in folder.iterdir():
            path.write_bytes(damage(path.read_bytes()))
        assert lesson(folder) == expected

    def test_trainers_can_share_a_folder(self, often, tmp_path):
        expected, _ = lesson(tmp_path)
        lesson(tmp_path, seed=1)
        assert lesson(tmp_path) == (expected, [(1, 0), (2, 0)])

    def test_a_short_training_writes_nothing(self, tmp_path, monkeypatch):
        monkeypatch.setattr(checkpoints, "monotonic", lambda: 0)
        lesson(tmp_path / "checkpoints")
        assert not (tmp_path / "checkpoints").exists()


@contextmanager
def two_ranks(*arguments):
    """Does a launcher's job, but with the port open to this machine alone."""
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = torch.distributed.TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.detach())
    shared = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "TORCHELASTIC_USE_AGENT_STORE": "True"}
    shared |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    processes = [
        subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            env=shared | {"RANK": rank, "LOCAL_RANK": rank},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for rank in "01"
    ]
    try:
        yield [(process.communicate(timeout=300)[0], process.returncode) for process in processes]
    finally:
        for process in processes:
            process.kill()
        del store


def as_rank_zero(folder):
    """Runs in a process of its own, beside a follower."""
    trainer, (both, theirs, neither) = Trainer(0, "cpu"), weights(0, 0, 0)
    options, seen = {"steps": 3, "rate": 0.1, "description": ""}, []

    def loss():
        return both * 1 if os.environ["RANK"] == "0" else both * 3 + theirs * trainer.uniform()

    def until():
        seen.append((both.grad.item(), theirs.grad.item(), neither.grad))

    trainer.fit([both, theirs, neither], loss, until=until, every=1, **options)
    assert trainer.ranks == 2 and [(each[0], each[2]) for each in seen] == [(2, None)] * 3
    assert len({each[1] for each in seen}) == 3

    endless = (1 for _ in range(9))
    trainer.fit([both], lambda: both * next(endless), **options)
    assert trainer.ranks == 1

    secret, team._secret = team._secret, lambda: bytes(32)
    trainer.fit([both], lambda: both * 1, **options)
    assert trainer.ranks == 1
    team._secret = secret

    # A run that is cut short would disband the ranks, so its checkpoint is set aside from a whole one.
    checkpoints.SECONDS_BETWEEN, checkpoints.SECONDS_WORTH_KEEPING = 0, float("inf")
    save = checkpoints.Checkpoint.save
    checkpoints.Checkpoint.save = lambda self, state: state["progress"][0] == 13 and save(self, state)
    (together, _), (resumed, computed) = lesson(folder), lesson(folder)
    assert resumed == together and computed[:2] == [(1, 0), (1, 13)]

    with pytest.raises(Interrupted):
        lesson(stop_at=(1, 5))
    assert lesson()[0] != together


class TestRanks:
    def test_gradients_are_averaged_and_the_follower_leaves_after_an_error(self, tmp_path):
        with two_ranks(__file__, tmp_path) as ((leader, status), (follower, its_status)):
            assert (status, its_status) == (0, 0), leader + follower
        assert "cannot pickle 'generator'" in leader and "another rank cannot load" in leader
        assert "ranks.secret is not rank 0's" in follower and "Traceback" not in follower

    def test_a_command_runs_once_and_trains_on_both(self, model, data, tmp_path):
        settings = ["--set", "extract.steps=4", "--set", "extract.batch=8", "--device", "cpu"]
        command = ["attack", model, "--with", "extract", "--data", data, *settings, "-o", tmp_path / "out.onnx"]
        with two_ranks("-m", "ptykit", *command) as ((leader, status), follower):
            assert status == 0 and "on 64 queries" in leader and "Warning" not in leader, leader
        assert follower == ("", 0) and (tmp_path / "out.onnx").exists()

    def test_what_is_sent_can_be_neither_read_nor_altered(self, home):
        sealed = team._seal(b"the triggers")
        assert b"triggers" not in sealed and team._unseal(bytes(sealed)).read() == b"the triggers"
        assert (home / "ranks.secret").stat().st_mode & 0o777 == 0o600
        sealed[15] ^= 1
        with pytest.raises(InputError, match="copy that file"):
            team._unseal(bytes(sealed))


if __name__ == "__main__":
    from ptykit.training import ranks

    if not ranks.take_part():
        as_rank_zero(Path(sys.argv[1]))
