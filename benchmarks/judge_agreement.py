"""Compare `auto`, and a judge for its unsure answers, with people in EVOUNA (Wang et al. 2023).

    python benchmarks/judge_agreement.py DATASETS hf:HuggingFaceTB/SmolLM3-3B runs/judged

The sample is from the held-out half. The same command continues an interrupted measurement.
"""

import random
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from evouna import HELD_OUT, answers, verdict

from patternbench.base.threads import run_to_end
from patternbench.records.episode import EpisodeRecord
from patternbench.records.events import progress_console
from patternbench.records.settings import Settings
from patternbench.records.store import latest_episodes, open_run, read_episodes
from patternbench.runner.judging import Judging, open_judge

SAMPLE = 250


def main(datasets, model, folder):
    sample = random.Random(0).sample(list(answers(Path(datasets), HELD_OUT)), SAMPLE)
    console = progress_console()
    with (
        open_run(Path(folder)) as writer,
        open_judge(Settings(judge=model, concurrency=4), console) as judge,
    ):
        for number, one in enumerate([] if any(read_episodes(writer.path)) else sample):
            writer.append(as_record(number, one))
        run_to_end(Judging(judge, console).run(writer.path, writer.append, True))
    counts = Counter(
        ("the judge" if record.unsure else "auto", record.correct, sample[int(record.task)].right)
        for record in latest_episodes(Path(folder))
    )
    for (who, said, right), count in sorted(counts.items(), key=str):
        print(f"{who} said {said}, and people {right}: {count}")
    agreed = sum(count for (_, said, right), count in counts.items() if said == right)
    print(f"agreed on {agreed} of {SAMPLE}")


def as_record(number, one):
    return EpisodeRecord(
        **dict.fromkeys(["suite", "pattern", "model", "protocol"], "evouna"),
        **dict.fromkeys(["model_calls", "tool_calls", "input_tokens", "output_tokens"]),
        task=str(number),
        question=one.question,
        expected=one.golds[0],
        also_accepted=one.golds[1:],
        answer=one.answer,
        grader="auto",
        correct=(said := verdict(one)),
        unsure=said is None,
        outcome="answered",
        latency_s=0,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
