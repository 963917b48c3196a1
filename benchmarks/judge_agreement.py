"""Compare a judge, and `auto`, with people's verdicts in EVOUNA (Wang et al. 2023).

    python benchmarks/judge_agreement.py DATASETS hf:HuggingFaceTB/SmolLM3-3B runs/judged

The sample is from the held-out half. The same command continues an interrupted measurement.
"""

import random
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from evouna import HELD_OUT, accepts, answers

from patternbench.base.threads import run_to_end
from patternbench.records.episode import JUDGE, EpisodeRecord
from patternbench.records.events import progress_console
from patternbench.records.settings import Settings
from patternbench.records.store import latest_episodes, open_run, read_episodes
from patternbench.runner.judging import Judging, open_judge

SAMPLE = {True: 100, False: 50}
MOST_GOLDS = 5


def main(datasets, model, folder):
    rng, held_out = random.Random(0), list(answers(Path(datasets), HELD_OUT))
    sample = [
        one._replace(golds=one.golds[:MOST_GOLDS])
        for right, count in SAMPLE.items()
        for one in rng.sample([one for one in held_out if one.right == right], count)
    ]
    console = progress_console()
    with (
        open_run(Path(folder)) as writer,
        open_judge(Settings(judge=model, concurrency=4), console) as judge,
    ):
        for number, one in enumerate([] if any(read_episodes(writer.path)) else sample):
            writer.append(as_record(number, one))
        run_to_end(Judging(judge, console).run(writer.path, writer.append, False))
    judged = {int(record.task): record.correct for record in latest_episodes(Path(folder))}
    verdicts = {"auto": map(accepts, sample), model: map(judged.get, range(len(sample)))}
    for name, said in verdicts.items():
        counts = Counter(zip(said, (one.right for one in sample), strict=True))
        print(
            f"{name}: accepted {counts[True, False]} of {SAMPLE[False]} wrong answers, rejected "
            f"{counts[False, True]} of {SAMPLE[True]} right ones, and gave no verdict on "
            f"{counts[None, True] + counts[None, False]}"
        )


def as_record(number, one):
    return EpisodeRecord(
        **dict.fromkeys(["suite", "pattern", "model", "protocol"], "evouna"),
        **dict.fromkeys(["correct", "model_calls", "tool_calls", "input_tokens", "output_tokens"]),
        task=str(number),
        question=one.question,
        expected=one.golds[0],
        also_accepted=one.golds[1:],
        answer=one.answer,
        grader=JUDGE,
        outcome="answered",
        latency_s=0,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
