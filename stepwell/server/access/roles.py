"""Which callers each route admits."""

from typing import Annotated

from fastapi import Depends, Request, Security
from fastapi.security import HTTPBearer, SecurityScopes

from stepwell.server.access.callers import Caller, EndUser
from stepwell.server.errors import Refused
from stepwell_shared.errors import StepwellError

# It only describes the scheme in the OpenAPI document: the middleware has checked the token.
_bearer = HTTPBearer(
    scheme_name="token",
    auto_error=False,
    description="A static token or a JWT. An end user's JWT has no role: it gets the replies named "
    "`Own...`, 404 for whatever is not its own, and 429 for too many requests at once. "
    "For a token that is tied to a tenant, only that tenant's things exist.",
)


async def _caller(
    request: Request, needed: SecurityScopes, _: Annotated[object, Depends(_bearer)]
) -> Caller:
    caller: Caller = request.state.caller
    for role in needed.scopes:
        if role not in caller.roles:
            raise Refused(
                403, f"token {caller.name!r} lacks the role {role!r}. Add it to its roles."
            )
    return caller


async def _caller_or_end_user(
    request: Request, needed: SecurityScopes, _: Annotated[object, Depends(_bearer)]
) -> Caller:
    caller = request.state.caller
    return caller if isinstance(caller, EndUser) else await _caller(request, needed, None)


async def hide_from_end_users(request: Request) -> None:
    """Stands before every route. One exists for end users only if it asks for such a caller."""
    if isinstance(getattr(request.state, "caller", None), EndUser):
        asked_for = [one.call for one in request.scope["route"].dependant.dependencies]
        if _caller_or_end_user not in asked_for:
            raise StepwellError("NOT_FOUND", "the route is not for end users.")


Anyone = Annotated[Caller, Security(_caller)]
Reader = Annotated[Caller, Security(_caller, scopes=["read"])]
Submitter = Annotated[Caller, Security(_caller, scopes=["submit"])]
Approver = Annotated[Caller, Security(_caller, scopes=["approve"])]
Notifier = Annotated[Caller, Security(_caller, scopes=["notify"])]
Admin = Annotated[Caller, Security(_caller, scopes=["admin"])]
# A route that takes one of these asks its caller what exists, and answers through its view.
AnyoneOrUser = Annotated[Caller, Security(_caller_or_end_user)]
ReaderOrUser = Annotated[Caller, Security(_caller_or_end_user, scopes=["read"])]
SubmitterOrUser = Annotated[Caller, Security(_caller_or_end_user, scopes=["submit"])]
ApproverOrUser = Annotated[Caller, Security(_caller_or_end_user, scopes=["approve"])]
AdminOrUser = Annotated[Caller, Security(_caller_or_end_user, scopes=["admin"])]
ChatterOrUser = Annotated[Caller, Security(_caller_or_end_user, scopes=["submit", "read"])]
