import orjson
import pytest
from audit import audit
from chaos import Chaos
from harness import posts, produce


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_no_post_is_lost_under_faults(tmp_path):
    chaos = Chaos(tmp_path, seed=1, quick=True)
    faults = ["pause_worker", "remove_worker", "add_worker", "stop_redis", "kill_broker_and_worker"]
    faults += ["reset_connections", "black_hole_to_all"]
    chaos.random.shuffle(faults)
    result = chaos.run(faults, posts=10_000)
    assert result.violations == []
    assert result.verdicts + result.dead_letters == result.messages >= 10_000
    assert result.dead_letters and result.flagged and result.degraded


def test_the_audit_finds_each_kind_of_violation(settings):
    def verdict(offset, verdict_id, decision="allow", post_id=None):
        source = {"partition": 0, "offset": offset}
        answer = {"post_id": post_id or f"p{offset}", "verdict_id": verdict_id, "decision": decision}
        return orjson.dumps(answer | {"source": source})

    produce(settings, posts(4))
    answers = [verdict(0, "a", "flag"), verdict(1, "b"), verdict(1, "c"), verdict(2, "d", post_id="other")]
    produce(settings, answers, topic=settings.topics.verdicts)
    found = [violation.partition(",")[0] for violation in audit(settings, faults_ended=[0]).violations]
    assert found == [
        "1 messages have no verdict and no dead letter",
        "1 answers do not fit their message",
        "1 flag verdicts are not on the flagged topic",
        "1 messages have verdicts with different ids",
        "1 faults were outlasted by a minute",
    ]
