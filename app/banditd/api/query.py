from difflib import get_close_matches

from fastapi import Request

from banditd.records.errors import Invalid, quoted


async def refuse_unknown_parameters(request: Request) -> None:
    """A caller who adds `?dry_run=true` must not have a change applied. A GET refuses only what looks like a slip."""
    known = [parameter.alias for parameter in request.scope["route"].dependant.query_params]
    for name in request.query_params:
        if name in known:
            continue
        if request.method != "GET":
            takes = " and ".join(known) or "none"
            raise Invalid(f"Unknown query parameter {quoted(name)}: this call takes {takes}. Nothing was changed.")
        if meant := get_close_matches("after" if name == "cursor" else name[:100], known, 1, 0.8):
            raise Invalid(f"Unknown query parameter {quoted(name)}. Did you mean {quoted(meant[0])}?")
