"""The settings for reaching Prometheus."""

import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, SecretStr, model_validator

from collector.section import Duration, Section

_MATCHER = re.compile(r'[a-zA-Z_]\w*\s*(=|!=|=~|!~)\s*"(?:[^"\\\n]|\\.)*"')


def _matcher(text: str) -> str:
    if not _MATCHER.fullmatch(text.strip()):
        raise ValueError('not a label matcher. Write it like cluster="east"')
    return text.strip()


class PrometheusAccess(Section):
    token: SecretStr | None = None
    """A bearer token."""
    token_file: Path | None = None
    """A file with a bearer token. It is read for each request, so it may rotate."""
    username: str | None = None
    """For basic authentication. It and the password may also stand in the URL."""
    password: SecretStr | None = None
    """For basic authentication."""
    ca_file: Path | None = None
    """The certificate of a private authority that signed the server's."""
    headers: dict[str, SecretStr] = Field(default_factory=dict)
    """Sent with each request, such as Mimir's tenant: `X-Scope-OrgID`."""
    matchers: tuple[Annotated[str, AfterValidator(_matcher)], ...] = ()
    """Added to each query, to pick one cluster on a shared server: `cluster="east"`."""
    timeout: Annotated[Duration, Field(gt=0)] = 60
    """How long to wait for one answer."""

    @model_validator(mode="after")
    def _one_way_in(self) -> Self:
        if sum(map(bool, (self.token, self.token_file, self.username))) > 1:
            raise ValueError("give only one of token, token_file and username")
        if self.password and not self.username:
            raise ValueError("a password needs a username")
        return self
