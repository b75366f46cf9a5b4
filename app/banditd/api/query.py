from difflib import get_close_matches

from fastapi import Request

from banditd.records.errors import Invalid, quoted


async def refuse_unknown_parameters(request: Request) -> None:
    """A caller who adds `?dry_run=true` must not have a change applied. A GET refuses only what looks like a slip."""
    _refuse(request, only_slips=True)


async def refuse_any_unknown_parameter(request: Request) -> None:
    """For routes that return people's data, where a caller who adds `?unit=u1` must not be given everyone's."""
    _refuse(request, only_slips=False)


def _refuse(request: Request, *, only_slips: bool) -> None:
    known = [parameter.alias for parameter in request.scope["route"].dependant.query_params]
    for name in request.query_params:
        if name in known:
            continue
        unknown, takes = f"Unknown query parameter {quoted(name)}", " and ".join(known) or "none"
        if request.method != "GET":
            raise Invalid(f"{unknown}: this call takes {takes}. Nothing was changed.")
        if meant := get_close_matches("after" if name == "cursor" else name[:100], known, 1, 0.8):
            raise Invalid(f"{unknown}. Did you mean {quoted(meant[0])}?")
        if not only_slips:
            raise Invalid(f"{unknown}: this call takes {takes}.")
