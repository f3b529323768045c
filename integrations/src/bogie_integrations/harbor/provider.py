"""How Harbor's view of a model's provider maps to Bogie's: where keys go, and what failures mean."""

from harbor.agents.agent_auth_resolution import ModelConnectionSpec
from harbor.agents.installed import base

CONNECTION = ModelConnectionSpec(
    api_key_destination_names={
        "anthropic": "ANTHROPIC_API_KEY",
        "openai": "OPENAI_API_KEY",
        "gemini": "GEMINI_API_KEY",
        "deepseek": "DEEPSEEK_API_KEY",
        "openrouter": "OPENROUTER_API_KEY",
        "ollama": "OLLAMA_API_KEY",
        "default": "BOGIE_API_KEY",
    },
    # An address is passed as --base-url, which every provider takes.
    base_url_destination_names={"default": None},
)

# Harbor decides by an error's type whether to retry a trial and whether its reward counts. The match that
# ends last wins, so a pattern that ends in `.*` outranks the HTTP status that follows it.
FAILURES = [
    base.ErrorPattern(r"the provider refused the key.*", base.AgentAuthenticationError),
    base.ErrorPattern(r"quota or credit is spent.*", base.ApiUsageLimitError),
    base.ErrorPattern(r"a quota is used up for now.*", base.ApiUsageLimitError),
    base.ErrorPattern(r"no longer fits the model's window.*", base.ContextWindowExceededError),
    base.ErrorPattern(r"HTTP 404", base.ModelNotFoundError),
    base.ErrorPattern(r"HTTP 429", base.ApiRateLimitError),
    base.ErrorPattern(r"HTTP 5\d\d", base.ApiInternalServerError),
    base.ErrorPattern(r"HTTP 4\d\d|an error in the stream", base.UnknownApiError),
    base.ErrorPattern(r"stalled: nothing came", base.ApiResponseStalledError),
    base.ErrorPattern(r"the connection to \S+ broke", base.ApiConnectionClosedError),
    base.ErrorPattern(r"cannot (reach|trust) http", base.NetworkConnectionError),
]
