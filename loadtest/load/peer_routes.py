"""The servers that banditd is compared with. None logs anything, and only `vw-learning` learns while it serves."""

import argparse
import gc
import random
import uuid
from statistics import fmean, pstdev

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from banditd.offline.streams.base import Rounds
from banditd.offline.streams.registry import load_stream
from banditd.records.fields import arm_id

VW_FLAGS = "--cb_explore_adf --squarecb -q UA"


class DecideRequest(BaseModel):
    bandit: str
    context: dict[str, float | str]


class DecideReply(BaseModel):
    decision_id: str
    arm: str
    propensity: float


class RewardRequest(BaseModel):
    decision_id: str
    reward: float


class RewardReply(BaseModel):
    status: str


class VwModel:
    """Numbers are standardised but not binned: the cheapest encoding that it learns well from."""

    def __init__(self, rounds: Rounds) -> None:
        from vowpalwabbit import Workspace

        self._workspace, self._rng = Workspace(f"{VW_FLAGS} --quiet"), random.Random(0)
        self.arms = [str(arm_id(arm)) for arm in rounds.arms[0]]
        self._arm_lines = [f"|A {arm}" for arm in self.arms]
        numeric = [name for name, value in rounds.contexts[0].items() if not isinstance(value, str)]
        columns = {name: [context[name] for context in rounds.contexts[:5000]] for name in numeric}
        self._scales = {name: (fmean(values), pstdev(values) or 1) for name, values in columns.items()}
        for context, rewards in zip(rounds.contexts, rounds.rewards.tolist(), strict=True):
            lines = self.lines(context)
            arm, propensity = self.choose(lines)
            self.learn(lines, arm, propensity, rewards[arm])

    def learn(self, lines: list[str], arm: int, propensity: float, reward: float) -> None:
        lines[1 + arm] = f"0:{-reward}:{propensity} {lines[1 + arm]}"
        self._workspace.learn(lines)

    def choose(self, lines: list[str]) -> tuple[int, float]:
        probabilities = self._workspace.predict(lines)
        (arm,) = self._rng.choices(range(len(probabilities)), probabilities)
        return arm, probabilities[arm]

    def lines(self, context: dict[str, float | str]) -> list[str]:
        words = ["shared |U"]
        for name, value in context.items():
            if isinstance(value, str):
                words.append(f"{name}={value}")
            else:
                mean, deviation = self._scales[name]
                words.append(f"{name}:{(value - mean) / deviation:.4f}")
        return [" ".join(words), *self._arm_lines]


def vw_app(model: VwModel) -> FastAPI:
    app = FastAPI()

    @app.post("/decide")
    async def decide(request: DecideRequest) -> DecideReply:
        arm, propensity = model.choose(model.lines(request.context))
        return DecideReply(decision_id=uuid.uuid4().hex, arm=model.arms[arm], propensity=propensity)

    return app


def vw_learning_app(model: VwModel) -> FastAPI:
    app = FastAPI()
    unrewarded: dict[str, tuple[list[str], int, float]] = {}

    @app.post("/decide")
    async def decide(request: DecideRequest) -> DecideReply:
        lines, decision_id = model.lines(request.context), uuid.uuid4().hex
        arm, propensity = model.choose(lines)
        unrewarded[decision_id] = lines, arm, propensity
        return DecideReply(decision_id=decision_id, arm=model.arms[arm], propensity=propensity)

    @app.post("/reward")
    async def reward(request: RewardRequest) -> RewardReply:
        model.learn(*unrewarded.pop(request.decision_id), request.reward)
        return RewardReply(status="accepted")

    return app


def plain_app() -> Starlette:
    async def decide(request: Request) -> Response:
        await request.body()
        return Response(b"{}", media_type="application/json")

    return Starlette(routes=[Route("/decide", decide, methods=["POST"])])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["vw", "vw-learning", "plain"])
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--stream", default="covertype")
    parser.add_argument("--train", type=int, default=50_000)
    options = parser.parse_args()
    if options.peer == "plain":
        app = plain_app()
    else:
        model = VwModel(load_stream(options.stream).open(0).take(max(options.train, 1)))
        app = vw_app(model) if options.peer == "vw" else vw_learning_app(model)
    app.add_route("/readyz", lambda _: Response())
    # The collector and uvicorn are set as `banditd serve` sets them.
    gc.freeze()
    uvicorn.run(
        app, port=options.port, access_log=False, server_header=False, proxy_headers=False, timeout_keep_alive=75
    )


if __name__ == "__main__":
    main()
