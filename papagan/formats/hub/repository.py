"""The files of one commit of a hub model, and what to say when they cannot be had."""

import logging
from pathlib import Path
from typing import Any

from huggingface_hub import (
    HfApi,
    constants,
    errors,
    get_session,
    get_token,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)
from huggingface_hub.utils import build_hf_headers, tqdm

from papagan.errors import PapaganError
from papagan.formats.hub.names import HubName, Progress

log = logging.getLogger(__name__)

_WORTH_A_LINE = 10**7  # bytes


class Repository:
    """Once the hub has failed, files come from the cache alone."""

    def __init__(self, name: HubName, progress: Progress | None = None) -> None:
        self.name = HubName(name.repo, name.revision)
        self.outage: str | None = None  # why the hub cannot be reached
        self._progress = progress
        self._commit: str | None = None

    def get(self, file: str) -> Path:
        path = self.find(file)
        if path is None:
            raise self.lacks(file)
        return path

    def lacks(self, what: str) -> PapaganError:
        if self.outage:
            return PapaganError(f"{self.name} is no local folder, the cache has no {what} of it, and {self.outage}.")
        return PapaganError(
            f"{self.name} is no local folder, and the hub has no {what} under that name. "
            f"Check the name; for a GGUF, write {self.name}:FILE.gguf."
        )

    def find(self, file: str) -> Path | None:
        known = self._commit and try_to_load_from_cache(self.name.repo, file, revision=self._commit)
        if known:
            return Path(known) if isinstance(known, str) else None  # the cache also records what a commit lacks
        try:
            found = hf_hub_download(
                self.name.repo,
                file,
                revision=self._commit or self.name.revision,
                local_files_only=self.outage is not None,
                tqdm_class=self._bar(file),
            )
        except errors.LocalEntryNotFoundError as error:  # after the library's own retries
            if self.outage is None:
                self._note(error.__cause__ or error)
            return None
        except errors.HfHubHTTPError as error:
            self._note(error)
            return None
        except errors.HTTPError as error:
            raise PapaganError(
                f"The network failed while fetching {file} of {self.name} ({_first_line(error)}). Run it again."
            ) from None
        except ValueError as error:
            raise PapaganError(f"Could not fetch {file} of {self.name}: {_first_line(error)}.") from None
        self._commit = Path(found).parents[file.count("/")].name
        return Path(found)

    def peek(self, file: str, size: int) -> bytes:
        """Up to `size` bytes from the start of a file that is not cached. Any fault is left for `get` to name."""
        revision = self._commit or self.name.revision
        headers = build_hf_headers() | {"Range": f"bytes=0-{size - 1}"}
        try:
            if self.outage or try_to_load_from_cache(self.name.repo, file, revision=revision):
                return b""
            url = hf_hub_url(self.name.repo, file, revision=revision)
            with get_session().stream("GET", url, headers=headers, follow_redirects=True, timeout=10) as response:
                return next(response.iter_bytes(size), b"")
        except (errors.HTTPError, errors.OfflineModeIsEnabled, ValueError):
            return b""

    def files(self) -> list[str] | None:
        """None if the hub is out of reach, or is a mirror that does not list."""
        if self.outage:
            return None
        try:
            return HfApi().list_repo_files(self.name.repo, revision=self._commit or self.name.revision)
        except (errors.HTTPError, errors.OfflineModeIsEnabled) as error:
            is_refusal = isinstance(error, errors.HfHubHTTPError) and error.response.status_code < 429
            if not (is_refusal and self._commit):  # a hub that has given a file will give others
                self._note(error)
            return None

    def _note(self, error: BaseException) -> None:
        """Raise if the name or the token is at fault, and record an outage. A file that is not there is neither."""
        status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
        log_in = "set HF_TOKEN or run `hf auth login`"
        if isinstance(error, errors.GatedRepoError):
            raise PapaganError(f"{self.name} is gated. Accept its terms on the hub, then {log_in}.") from None
        if isinstance(error, errors.RevisionNotFoundError):
            raise PapaganError(f"{self.name.repo} has no revision '{self.name.revision or 'main'}'.") from None
        if status in (401, 403) and get_token():
            advice = f"It is wrong, has expired or may not read {self.name}: {log_in}"
            raise PapaganError(f"The hub refused your token ({status}). {advice}.") from None
        if status == 401 or isinstance(error, errors.RepositoryNotFoundError):
            advice = "your token's account needs access" if get_token() else log_in
            raise PapaganError(
                f"{self.name} is no local folder and no model on the hub. Check the name; if it is private, {advice}."
            ) from None
        if constants.HF_HUB_OFFLINE:
            self.outage = "HF_HUB_OFFLINE forbids asking the hub"
        elif status is None:
            self.outage = f"the hub did not answer ({_first_line(error)}). Check the network and any proxy"
        elif status == 403:
            self.outage = (
                f"a mirror or a proxy refused (403). Check the name and the network; if it is private, {log_in}"
            )
        elif status != 404:  # a mirror's 404 lacks the hub's error code, so the library does not know it
            self.outage = f"the hub did not answer with it, but with status {status}. Try again later"

    def _bar(self, file: str) -> type[tqdm]:
        """The library's bar for a terminal, which also tells `progress`, and a log where there is no terminal."""
        name, progress = self.name, self._progress

        class Bar(tqdm):
            def __init__(self, **settings: Any) -> None:
                super().__init__(**settings | {"desc": file, "leave": False})
                self.done, self.size = settings.get("initial", 0), settings.get("total")
                if (self.size or 0) >= _WORTH_A_LINE:
                    with self.external_write_mode():
                        log.info("Fetching %s of %s (%sB).", file, name, self.format_sizeof(self.size))
                self.update(0)

            def update(self, n: float | None = 1) -> None:
                super().update(n)
                self.done += int(n or 0)
                if progress is not None:
                    progress(file, self.done, self.size)

            def update_transfer(self, _: int) -> None:
                """With these two, the library makes no second bar for the compressed bytes."""

            def set_transfer_postfix_str(self, *_: Any, **__: Any) -> None:
                pass

        return Bar


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
