"""Checks the promise from the topics alone, knowing nothing of the workers."""

import asyncio
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, field

import orjson

from veristream.stream.kafka.reader import TopicReader

RESUME_SECONDS = 60


@dataclass
class Audit:
    messages: int = 0
    verdicts: int = 0
    dead_letters: int = 0
    flagged: int = 0
    degraded: int = 0
    duplicates: int = 0
    resumed_after: list[float] = field(default_factory=list)  # seconds, for each fault
    violations: list[str] = field(default_factory=list)


def audit(settings, faults_ended=()):
    """`faults_ended` are epoch seconds. A message is meant to be a dead letter if it is not JSON."""
    return asyncio.run(_audit(settings, faults_ended))


async def _records(settings, topic):
    async with TopicReader(settings, topic, until="end") as reader:
        async for records in reader:
            for record in records:
                yield record


def _position(answer):
    return answer["source"]["partition"], answer["source"]["offset"]


async def _audit(settings, faults_ended):
    topics, result = settings.topics, Audit()
    sent, post_ids = defaultdict(list), {}
    async for record in _records(settings, topics.posts):
        if record.value is not None:
            sent[record.partition].append((record.timestamp / 1000, record.offset))
            is_post = record.value.startswith(b'{"')
            post_ids[record.partition, record.offset] = orjson.loads(record.value)["id"] if is_post else None
    result.messages = len(post_ids)

    answered, verdict_ids, flags, wrong = {}, defaultdict(set), set(), set()
    for topic in (topics.verdicts, topics.dead_letters):
        async for record in _records(settings, topic):
            answer = orjson.loads(record.value)
            at = _position(answer)
            if post_ids.get(at, "") != (answer["post_id"] if topic == topics.verdicts else None):
                wrong.add(at)
            if topic == topics.verdicts:
                verdict_ids[at].add(answer["verdict_id"])
                if answer["decision"] == "flag":
                    flags.add((at, answer["verdict_id"]))
            if at in answered:
                result.duplicates += 1
                continue
            answered[at] = record.timestamp / 1000
            result.degraded += bool(answer.get("degraded"))
    result.verdicts, result.dead_letters = len(verdict_ids), len(answered) - len(verdict_ids)
    result.flagged = len(flags)
    async for record in _records(settings, topics.flagged):
        answer = orjson.loads(record.value)
        flags.discard((_position(answer), answer["verdict_id"]))

    for ended in faults_ended:  # until every partition has answered its first message after the fault
        firsts = [(part, times[bisect_left(times, (ended,))][1]) for part, times in sent.items()]
        result.resumed_after.append(max(answered.get(at, float("inf")) for at in firsts) - ended)

    problems = {
        "messages have no verdict and no dead letter": post_ids.keys() - answered.keys(),
        "answers do not fit their message": wrong,
        "flag verdicts are not on the flagged topic": flags,
        "messages have verdicts with different ids": [at for at, ids in verdict_ids.items() if len(ids) > 1],
        "faults were outlasted by a minute": [s for s in result.resumed_after if s > RESUME_SECONDS],
    }
    result.violations = [
        f"{len(found)} {what}, such as {min(found)}" for what, found in problems.items() if found
    ]
    return result
