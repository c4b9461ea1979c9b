"""A cluster's run as its follower sees it: the head's job, and the other nodes to keep at work."""

import threading
from contextlib import suppress
from dataclasses import replace

from trainshed.config.schema import RunConfig
from trainshed.errors import RunError, UserError
from trainshed.launchers.cluster.posts import Post, on_each
from trainshed.launchers.remote.job import Interrupted, Job, Unreachable
from trainshed.launchers.remote.replica import Replica
from trainshed.launchers.remote.site import variables
from trainshed.runs.away import Away
from trainshed.runs.directory import RunDir

TEND_SECONDS = 5


class ClusterJob(Replica):
    def __init__(self, run: RunDir, away: Away) -> None:
        super().__init__(run, away)
        self._leaving = threading.Event()
        host = replace(self.site.host, interrupted=self._leaving.is_set)
        self._nodes = away.address["nodes"]
        # A thread each, since a node that is down answers only by a timeout.
        posts = (Post.load(node, host) for node in self._nodes)
        self._tenders = [threading.Thread(target=self._tend, args=(p,), daemon=True) for p in posts]
        self._news: list[str] = []

    def look(self, *, thoroughly: bool = False) -> bool:
        if not super().look(thoroughly=thoroughly):
            self._stop_tending()
            on_each(_end, (Post.load(node, self.site.host) for node in self._nodes))
            return False
        for tender in self._tenders:
            if not (thoroughly or tender.ident):
                tender.start()
        return True

    def is_given_up_by(self, config: RunConfig) -> bool:
        """The list of nodes already says which is to be the next head."""
        return True

    def advice(self, *, stopping: bool = False) -> str:
        resume = self.run.command("resume")
        return f"{Job.advice(self, stopping=stopping)}\nTo go on with the other nodes: {resume}"

    def news(self) -> list[str]:
        return [*super().news(), *(self._news.pop(0) for _ in range(len(self._news)))]

    def close(self) -> None:
        self._stop_tending()
        super().close()

    def _stop_tending(self) -> None:
        self._leaving.set()
        for tender in filter(threading.Thread.is_alive, self._tenders):
            tender.join()

    def _tend(self, post: Post) -> None:
        said = None
        with suppress(Interrupted):
            while not self._leaving.wait(TEND_SECONDS):
                if (line := self._revive(post)) and line != said:
                    self._news.append(line)
                said = line

    def _revive(self, post: Post) -> str | None:
        try:
            if post.has_agent():
                return None
            secrets = variables(self.run.config(), self.away.address["env"])
            answer = post.ask("tend", secrets | post.env)
        except Unreachable:
            return f"Warning: {post.name} does not answer. It can join again when it does."
        except (UserError, RunError) as error:
            return f"Warning: {post.name} cannot be started again: {error}"
        if cause := answer.get("error"):
            log = f"{post.name}:{post.folder}/{self.run.log.name}"
            return f"Warning: {post.name} has left the run: {cause}\nIts log is {log}"
        return f"Started the agent on {post.name} again." if answer.get("restarted") else None


def _end(post: Post) -> None:
    """An agent also ends by itself once it finds the head gone."""
    with suppress(UserError, RunError):
        if post.has_agent():
            post.ask("end")
