from fastapi import Request

from banditd.records.errors import Invalid, quoted


async def refuse_unknown_parameters(request: Request) -> None:
    """On calls that change something: a caller who adds `?dry_run=true` must not have the change applied."""
    if request.method != "GET":
        known = [parameter.alias for parameter in request.scope["route"].dependant.query_params]
        for name in request.query_params:
            if name not in known:
                takes = " and ".join(known) or "none"
                raise Invalid(f"Unknown query parameter {quoted(name)}: this call takes {takes}. Nothing was changed.")
