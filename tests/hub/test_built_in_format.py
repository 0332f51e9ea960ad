"""`shimmer template` on a repository whose chat format is not a template."""

from support.hub_model import FILES, MODEL, REPO, contents, fetch_groups
from support.programs import shimmer

TEMPLATE_FILES = 4


def test_the_config_chooses_the_format_without_the_tokenizer(hub):
    files = {name: data for name, data in FILES.items() if name != "chat_template.jinja"}
    hub.publish(REPO, files | {"config.json": b'{"model_type": "deepseek_v41"}'})
    done = shimmer("template", MODEL, stdin='{"messages": [{"role": "user", "content": "Hi"}]}')
    assert done.stdout.endswith("<｜User｜>Hi<｜Assistant｜><think>")
    assert set(contents(fetch_groups(TEMPLATE_FILES))) == {"config.json", "tokenizer_config.json"}
