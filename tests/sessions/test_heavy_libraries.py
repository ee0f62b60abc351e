"""The real libraries that keep threads, in each sandbox mode and as an ordinary user."""

import os
import subprocess
import sys
import tempfile

import pytest
from support.nobody import NOBODY, as_nobody
from support.pythons import TOOLS
from support.shared_runtime import text

import recoil

pytestmark = pytest.mark.slow

TABLES = """
import duckdb, os, polars as pl
pl.DataFrame({"a": range(50_000), "b": [1, 2] * 25_000}).write_csv("x.csv")
frame = pl.read_csv("x.csv"); numbers = iter(range(999))
duckdb.sql("set threads = 4"); duckdb.sql("create table t as select range a from range(300000)")
def tables():
    duckdb.sql("insert into t values (1)")
    return (frame.group_by("b").sum().sort("b").rows(), pl.scan_csv("x.csv").collect().height,
            duckdb.sql("select sum(a), count(*) from t").fetchall(), next(numbers))
"""
MODELS = """
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy, onnxruntime, tokenizers, torch
from onnx import TensorProto, helper
torch.manual_seed(0); torch.set_default_dtype(torch.float64); torch.set_num_threads(2)
weights = torch.rand(200, 200, requires_grad=True)
loaders = [torch.utils.data.DataLoader(range(8), 4, shuffle=True)]
tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
tokenizer.train_from_iterator(["ab abc"] * 99, tokenizers.trainers.BpeTrainer(show_progress=False))
x, y = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, [99, 99])] for name in "xy")
graph = helper.make_graph([helper.make_node("MatMul", ["x", "x"], ["y"])], "square", x, y)
model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
options = onnxruntime.SessionOptions(); options.intra_op_num_threads = 3
square = onnxruntime.InferenceSession(model.SerializeToString(), options)
def models():
    (weights @ weights).sum().backward()
    return (weights.grad.sum().item(), torch.rand(1).item(), torch.rand(1).dtype,
            [batch.tolist() for loader in loaders for batch in loader],
            tokenizer.encode_batch(["ab abc"] * 99)[-1].ids,
            square.run(None, {"x": numpy.ones((99, 99), "f")})[0].sum())
"""
WORKERS = """
loaders = [torch.utils.data.DataLoader(range(8), 4, num_workers=1, persistent_workers=keep)
           for keep in (False, True)]
def load(): return [batch.tolist() for loader in loaders for batch in loader]
load()
"""
AS_A_USER = f"""
import asyncio, sys, recoil
async def main():
    async with recoil.open_runtime(".", python=sys.executable, sandbox=sys.argv[1]) as runtime:
        session = await runtime.create_session()
        await session.run({TABLES + "tables()"!r})
        fork = await session.fork("fork")
        print((await session.run("tables()")).text)
        await session.undo()
        await fork.run("os._exit(1)")
        for each in (session, fork):
            print((await each.run("tables()")).text)
asyncio.run(main())
"""


async def test_they_go_on_exactly_through_a_chain_of_restores(project):
    python = TOOLS / "libraries/bin/python"
    if not python.exists():
        pytest.skip("torch, tokenizers and onnxruntime are not installed")
    use = "tables(), models()"
    async with recoil.open_runtime(project, python=str(python), checkpoints=0) as runtime:
        session = await runtime.create_session()
        await text(session, TABLES + MODELS + use)
        untouched = await session.fork("untouched")
        for n in range(25):
            await session.checkpoint("last")
            assert "`" not in (await session.restore("last")).text  # No variable is named as lost.
            if n % 8 == 0:
                assert await text(session, use) == await text(untouched, use)
        batches = await text(session, WORKERS)
        fork = await session.fork("fork")
        await session.checkpoint("last")
        assert "as it was after" in (await session.run("os._exit(1)")).text
        for each in (fork, session):
            assert (await each.run("load()", timeout=60)).output == batches


@pytest.mark.parametrize("mode", ["bwrap", "landlock"])
def test_an_ordinary_user_keeps_threads_in_each_sandbox(mode):
    with tempfile.TemporaryDirectory() as root:
        home, project = os.path.join(root, "home"), os.path.join(root, "project")
        prefix = as_nobody() if os.geteuid() == 0 else []
        for folder in (root, home, project):
            os.makedirs(folder, exist_ok=True)
            if prefix:
                os.chown(folder, NOBODY, NOBODY)
        done = subprocess.run(
            [*prefix, sys.executable, "-B", "-c", AS_A_USER, mode],
            env={"PATH": os.environ["PATH"], "HOME": home},
            cwd=project,
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stderr
    first, *others = done.stdout.splitlines()
    assert first.endswith("300002)], 1)")
    assert others == [first, first]
