"""Measuring the accuracy and cost of methods on suites of cases.

    ```python
    from sips_up import pddl
    from sips_up.evaluation import metrics
    from sips_up.evaluation.comparison import compare
    from sips_up.evaluation.suite import run_suite
    from sips_up.recognition.result import Result

    records = run_suite(pddl.ROOT / "taxi", ["sips"], out="results.jsonl", finished=True)
    for summary in compare(records):
        print(summary.group, summary.method, summary.accuracy["precision"].mean)

    results = [Result.from_record(record) for record in records if "error" not in record]
    last = [metrics.compute_scores(result, rows=[-1]) for result in results]
    print(metrics.compute_calibration([s.confidence for s in last], [s.precision for s in last]).error)
    ```

A setting is passed to the methods that accept it. Each case starts from the same seed and shares no work with another,
so its posteriors equal those of `infer`, for any number of workers. Intervals and tests resample problems. Directories
that differ only in their observations share a domain, so evaluate noisy and noise-free ones in separate calls.

When a run resumes from a results file, a case is rerun if it failed, if its line is truncated, or if its files have
changed. Results of a directory that has only moved are reused. The file is rejected, and not modified, if it holds
other settings, another version, other code under a method's label, or anything but result records, or if it is locked.

If a worker dies, its cases are retried one at a time, and only a case that kills its worker again fails. A process runs
one case at a time, so that CPU time can be attributed to it: start a cluster's workers with
`dask worker ADDRESS --nworkers CORES --nthreads 1`.

    suite, jobs, methods                run labelled methods on cases, one job for each method and case
    records, case_fields, results_file  result records: their keys, fields, validation and storage
    metrics, measures                   accuracy and calibration of one result; the named measures of one case
    human                               Pearson's r with human judgements, and inter-rater reliability
    statistics                          confidence intervals, p-values and Holm's correction
    summaries, comparison               aggregates by group and method, with paired differences
    export, spreadsheets                LaTeX, Markdown and CSV output
"""
