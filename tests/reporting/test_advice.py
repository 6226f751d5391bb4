"""Each piece of advice fires on a program that earns it, and not on one that is close to that."""

from operator import add

import pytest

import sparkjoins as sj

MANY = 120_000


def advice():
    return {it["kind"]: it["text"] for it in sj.report().to_dict()["advice"]}


def pairs(sc, count, key=int):
    return sc.range(count, numSlices=2).keyBy(key)


@pytest.mark.parametrize("fires", [True, False])
class TestAdvice:
    def check(self, fires, kind, words):
        assert list(advice()) == [kind] * fires
        assert (words in advice().get(kind, "")) == fires
        assert ("Advice" in str(sj.report())) == fires

    def test_a_spill(self, sc, fires):
        sj.cogroup(pairs(sc, 5000), memory_limit="12k" if fires else "64m").count()
        self.check(fires, "spill", "raise memory_limit")

    def test_a_hot_key_in_a_join(self, sc, fires):
        join = sj.shuffle_join if fires else sj.skew_join
        join(pairs(sc, MANY, lambda n: 7 if n % 10 else n), pairs(sc, 10), num_partitions=4).count()
        self.check(fires, "hot key", "because of the key 7. Use sj.join")

    def test_a_hot_key_in_groups(self, sc, fires):
        rows = pairs(sc, 2 * MANY, lambda n: "bot" if n % 10 else n)
        with sj.install():
            (rows.groupByKey(4) if fires else rows.reduceByKey(add, 4)).count()
        self.check(fires, "hot key", "because of the key 'bot'. Use reduceByKey")

    @pytest.mark.parametrize("how", ["inner", "left"])
    def test_no_match(self, sc, fires, how):
        sj.join(pairs(sc, 50), pairs(sc, 50, lambda n: -n - fires), how).count()
        sj.join(pairs(sc, 50), pairs(sc, 50, lambda n: -n - 1), "anti").count()
        sj.join(pairs(sc, 50), pairs(sc, 0), how).count()
        self.check(fires, "no match", "sj.diagnose")

    def test_multiplied_rows(self, sc, fires):
        right = pairs(sc, 20, lambda n: n % 10 if fires else n)
        sj.join(pairs(sc, 500, lambda n: n % 10), right).count()
        self.check(fires, "multiplied", "made 1,000 rows of 520")

    def test_a_small_side(self, sc, fires):
        large, small = pairs(sc, MANY, lambda n: n % 100), pairs(sc, 100)
        with sj.install(auto=not fires):
            large.join(small).count()
        with sj.install():
            large.rightOuterJoin(small).count()  # which cannot broadcast it
        self.check(fires, "small side", "only 100 rows on the right. Run with --auto")

    def test_an_input_that_is_computed_again(self, sc, fires):
        parsed = sc.parallelize(range(MANY // 3), 2).map(str)
        if not fires:
            parsed.cache()
        with sj.install():
            for width in range(3):
                parsed.keyBy(lambda text, width=width: text[:width]).reduceByKey(max).count()
        parsed.unpersist()
        self.check(fires, "recomputed", "was computed 3 times. Call cache()")
