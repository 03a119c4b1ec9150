"""Strip a notebook of outputs and editor metadata, so that running it does not change the code's hash."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_DEFAULT_KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}
# Notebook-wide time limits and error handling, as MyST-NB and Jupyter Book read them.
_RUN_SETTINGS = ("execution", "mystnb")


@dataclass(frozen=True)
class BareNotebook:
    sent: bytes
    counted: bytes
    """What the code's hash covers: `sent` without the kernel's description, if that is the default."""
    language: str

    @property
    def is_python(self) -> bool:
        return self.language.lower().startswith(("python", "ipython"))


def bare_notebook(path: Path) -> BareNotebook | None:
    """None if the file is not a notebook."""
    try:
        notebook = json.loads(path.read_bytes())
        for number, cell in enumerate(notebook["cells"]):
            tags = cell["metadata"].get("tags")
            cell.update(source="".join(cell["source"]), metadata={"tags": tags} if tags else {})
            cell.update({"id": f"cell-{number}"} if "id" in cell else {})
            cell.update({"outputs": [], "execution_count": None} if cell["cell_type"] == "code" else {})
        metadata = notebook.get("metadata") or {}
        kernel = metadata.get("kernelspec") or {}
        language = str(
            kernel.get("language") or (metadata.get("language_info") or {}).get("name") or "python"
        )
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None

    def saved_with(kept: dict[str, Any]) -> bytes:
        settings = {key: metadata[key] for key in _RUN_SETTINGS if key in metadata}
        return json.dumps(notebook | {"metadata": kept | settings}, sort_keys=True, indent=1).encode()

    if kernel.get("name", "python3") == "python3" and language.lower().startswith("python"):
        return BareNotebook(saved_with({"kernelspec": _DEFAULT_KERNEL}), saved_with({}), language)
    content = saved_with(
        {"kernelspec": kernel | {"language": language}} if kernel else {"language_info": {"name": language}}
    )
    return BareNotebook(content, content, language)
