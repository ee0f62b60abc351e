"""Runs the example under one heading of docs/frameworks.md, with a model that follows a script.

It needs the frameworks, so the tests start it in their environment. It prints, as JSON, the agent's
answer and all that the model was shown.
"""

import asyncio
import json
import re
import sys
from pathlib import Path

# Two errors in a row, a cell of more than 5 s where that matters, and state that lasts.
CELLS = ["total = 40; 1 / 0", "missing", "total += 2", "print('total is', total)"]
ACTIONS = [
    "total = sum(price(item=row) for row in rows); print('subtotal', total); 1 / 0",
    "import os; os._exit(1)",
    "price(item=-1)",
    "try: {finish}(total + 12)\nexcept Exception: pass\nopen('too late', 'w')",
]
shown = []


def price(item: int) -> int:
    """Look up a price.

    Args:
        item: Its number.
    """
    return {1: 10, 2: 20}[item]


def smolagents(ask):
    from smolagents import ChatMessage, Model, tool

    actions = iter(ACTIONS)

    class Scripted(Model):
        def generate(self, messages, **_):
            shown[:] = messages
            code = next(actions).format(finish="final_answer")
            return ChatMessage("assistant", f"<code>{code}</code>")

    return ask(Scripted(), "Add up.", [tool(price)], {"rows": [1, 2]})


def dspy(ask):
    from dspy.utils import DummyLM

    model = DummyLM([{"plan": "Go on.", "code": code.format(finish="SUBMIT")} for code in ACTIONS])
    answer = ask(model, "Add up.", [price], [1, 2])
    check_dspys_structured_values()
    shown.append(model.history[-1]["messages"])
    return answer


def check_dspys_structured_values():
    import dataclasses

    import dspy
    import pydantic

    from recoil.integrations.dspy import RecoilInterpreter

    order = pydantic.create_model("Order", count=int)(count=2)
    line = dataclasses.make_dataclass("Line", ["order"])(order)
    factory = RecoilInterpreter.factory(timeout=60)
    agent = dspy.RLM("question -> answer", interpreter_factory=factory)
    assert RecoilInterpreter.execution_instructions in agent.generate_action.signature.instructions
    interpreter = factory()
    interpreter.tools["lines"] = lambda: [line]
    seen = interpreter.execute("print(order, lines())", {"order": order})
    interpreter.shutdown()
    assert seen == "{'count': 2} [{'order': {'count': 2}}]", seen


def pydantic_ai(ask):
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    parts = iter([*(ToolCallPart("python", {"code": code}) for code in CELLS), TextPart("42")])

    def respond(messages, _):
        shown[:] = messages
        return ModelResponse([next(parts)])

    return asyncio.run(ask(FunctionModel(respond), "Add up."))


def langchain(ask):
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    class Scripted(GenericFakeChatModel):
        def bind_tools(self, *_, **__):
            return self

        def _generate(self, messages, *given, **named):
            shown[:] = messages
            return super()._generate(messages, *given, **named)

    calls = [{"name": "python", "args": {"code": code}, "id": code} for code in CELLS]
    replies = [*(AIMessage("", tool_calls=[call]) for call in calls), AIMessage("42")]
    return asyncio.run(ask(Scripted(messages=iter(replies)), "Add up."))


def openai_agents_sdk(ask):
    from agents import set_tracing_disabled
    from agents.testing import ScriptedModel, assistant_message, function_call

    set_tracing_disabled(True)
    cells = [*CELLS[:2], "import time; time.sleep(5.5); " + CELLS[2], CELLS[3]]
    steps = [[function_call("python", {"code": code}, call_id=code)] for code in cells]
    model = ScriptedModel([*steps, [assistant_message("42")]])
    answer = asyncio.run(ask(model, "Add up."))
    shown.append(model.calls[-1].input)
    return answer


if __name__ == "__main__":
    heading, example = sys.argv[1], {}
    page = (Path(__file__).parents[2] / "docs/frameworks.md").read_text()
    exec(re.search(rf"### {heading}\n.*?```python\n(.*?)```", page, re.DOTALL)[1], example)
    answer = globals()[re.sub(r"\W", "_", heading.lower())](example["ask"])
    print(json.dumps([str(answer), str(shown)]))
