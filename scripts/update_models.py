#!/usr/bin/env python3
"""Write Bogie's table of models from two public data sets.

    pip install genai-prices && scripts/update_models.py

Prices, with the dates on which they change, are from Pydantic's genai-prices. The list of models, and what
each can do, is from the newest @earendil-works/pi-ai on npm. A model that the table has already is kept.
"""

import importlib
import importlib.metadata
import json
import subprocess
import tarfile
import tempfile
import tomllib
from datetime import date
from pathlib import Path
from typing import Any

Json = dict[str, Any]

TABLE = Path(__file__).parent.parent / "harness/src/providers/models.toml"
PI = "@earendil-works/pi-ai"
# Bogie's name of each provider, and that of both data sets.
PROVIDERS = {
    "anthropic": "anthropic",
    "openai": "openai",
    "gemini": "google",
    "deepseek": "deepseek",
    "openrouter": "openrouter",
}
# OpenRouter has hundreds of other models, whose price depends on the host that it picks.
OPENROUTER_MAKERS = ("anthropic/", "openai/", "google/")
# Each call reserves its whole cap from the budget, so a larger one would only make agents wait.
MOST_OUTPUT = 64_000
RATES = {"input": "input", "output": "output", "cache_read": "cacheRead", "cache_write": "cacheWrite"}


def download_pi() -> tuple[str, dict[str, Json]]:
    """The version of pi's package, and its chat models by their names in Bogie."""
    view = ["npm", "view", f"{PI}@latest", "version"]
    version = subprocess.check_output(view, text=True).strip()
    models = {}
    with tempfile.TemporaryDirectory() as folder:
        packed = subprocess.check_output(["npm", "pack", "-s", f"{PI}@{version}"], cwd=folder, text=True)
        with tarfile.open(Path(folder) / packed.strip()) as package:
            for provider, theirs in PROVIDERS.items():
                file = package.extractfile(f"package/dist/providers/data/{theirs}.json")
                assert file
                for of_api in json.load(file).values():
                    for model in of_api.values():
                        if is_wanted(provider, model):
                            models[f"{provider}/{model['id']}".lower()] = model
    return version, models


def is_wanted(provider: str, model: Json) -> bool:
    is_plain = model["id"].startswith(OPENROUTER_MAKERS) and ":" not in model["id"]
    return model["type"] == "chat" and model["cost"]["output"] > 0 and (provider != "openrouter" or is_plain)


def find_priced(name: str) -> Any:
    """The model in genai-prices, or None."""
    provider, model = name.split("/", 1)
    providers = importlib.import_module("genai_prices.data").providers
    models = next(each.models for each in providers if each.id == PROVIDERS[provider])
    return next((each for each in models if each.is_match(model)), None)


def rates_of(prices: Any) -> Json:
    """One of genai-prices' sets of prices, as `price` and `long_prompt`."""
    short, long, thresholds = {}, {}, []
    for rate in RATES:
        value = getattr(prices, f"{rate}_mtok", None)
        if value is None:
            continue
        tiers = getattr(value, "tiers", [])
        short[rate] = float(getattr(value, "base", value))
        long[rate] = max([short[rate], *(float(tier.price) for tier in tiers)])
        thresholds += [tier.start for tier in tiers]
    return {"price": short} | (
        {"long_prompt": {"above": min(thresholds), "price": long}} if thresholds else {}
    )


def dated_prices(model: Any) -> Json:
    """Today's price and the later ones. Of prices for certain hours the dearest counts, so a limit holds."""
    if not isinstance(model.prices, list):
        return rates_of(model.prices)
    current: Json = {}
    later, hourly = [], []
    for entry in model.prices:
        start = getattr(entry.constraint, "start_date", None)
        if start and start > date.today():
            later.append({"from": f"{start}T00:00:00Z"} | rates_of(entry.prices))
        elif start or entry.constraint is None:
            current = rates_of(entry.prices)
        else:
            hourly.append(rates_of(entry.prices))
    dearest: Json = max([current, *hourly], key=lambda rates: rates["price"].get("output", 0))
    return dearest | ({"later": later} if later else {})


def pi_prices(cost: Json) -> Json:
    def rates(of: Json) -> Json:
        return {ours: float(of[theirs]) for ours, theirs in RATES.items() if of.get(theirs)}

    tiers = [{"above": tier["inputTokensAbove"], "price": rates(tier)} for tier in cost.get("tiers", [])]
    return {"price": rates(cost)} | ({"long_prompt": tiers[0]} if tiers else {})


def entry_of(name: str, model: Json) -> Json:
    priced = find_priced(name)
    window = model["contextWindow"]
    is_reasoning_gpt = "openai/gpt-" in name and "oss" not in name and model["reasoning"]
    if name.startswith("openai/") and is_reasoning_gpt and priced and priced.context_window:
        # pi stops where long prompts begin to cost more. A prompt may take the window less the longest reply.
        window = priced.context_window - model["maxTokens"]
    entry = {"context_window": window, "max_output": min(model["maxTokens"], MOST_OUTPUT)}
    entry |= pi_prices(model["cost"]) | {"vision": "image" in model["input"]}
    if model.get("compat", {}).get("forceAdaptiveThinking") or (
        name.startswith("openai/") and model["reasoning"]
    ):
        entry["reasoning"] = True
    if is_reasoning_gpt:
        entry["apply_patch"] = True
    if "anthropic/" in name:
        entry["cache_lifetime"] = f"{model.get('promptCache', {}).get('short', 300)}s"
    return entry


def with_prices(name: str, entry: Json) -> Json:
    priced = find_priced(name)
    prices = dated_prices(priced) if priced else {}
    if not {"input", "output"} <= prices.get("price", {}).keys():
        return entry
    # Where the two disagree on whether long prompts cost more, the dearer one keeps a limit true.
    return {key: value for key, value in entry.items() if key != "later"} | prices


def inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {inline(inner)}" for key, inner in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(inline, value)) + "]"
    return json.dumps(value)


def main() -> None:
    version, models = download_pi()
    entries = tomllib.loads(TABLE.read_text())["models"]
    entries |= {name: entry_of(name, model) for name, model in models.items()}
    lines = [
        "# Written by scripts/update_models.py. Prices are US dollars for a million tokens.",
        f"# The data are from genai-prices {importlib.metadata.version('genai-prices')} and {PI} {version}.",
        f"date = {date.today()}",
        "",
        "[models]",
        *(f'"{name}" = {inline(with_prices(name, entries[name]))}' for name in sorted(entries)),
    ]
    TABLE.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
