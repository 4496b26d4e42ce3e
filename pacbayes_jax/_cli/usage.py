"""The text of --help. It imports nothing, so that it is instant."""

_CONFIG = """\
  --config          a shipped config (see docs/reference/config.md) or a .py file; may end in :ARGUMENT
  --config.FIELD    overrides one field
  --workdir         the folder of the results; the same command resumes it, or prints it if it is finished.
                    Without --config, it is resumed from the config that it stores"""

_SUPPLIED = """\
  --workdir         the folder of a finished run or sweep
  --config          supplies your own model, noise, kernel or encoder, or moved data. So do
                    --config.model.name, --config.noise, --config.kernel.name, --config.encoder.name,
                    --config.data.path and --config.data.dir"""

_COMMANDS = {
    "train": f"""\
Trains one network and certifies it.

Usage: pacbayes train [--config=CONFIG] --workdir=DIR [--config.FIELD=VALUE ...] [--dry_run]

{_CONFIG}
  --dry_run         only shows how the data are read, and estimates the memory, disk and time

Examples:
  pacbayes train --config=quickstart --workdir=runs/quickstart
  pacbayes train --config=table --workdir=runs/mine --config.data.path=mine.csv --config.data.label=y
  pacbayes train --config=images --workdir=runs/pictures --config.data.path=FOLDER
  pacbayes train --config=text --workdir=runs/texts --config.data.path=texts.csv --config.data.label=y""",
    "sweep": f"""\
Runs a grid on all devices, and corrects the best certificate for the search.

Usage: pacbayes sweep [--config=CONFIG] --workdir=DIR [--config.FIELD=VALUE ...] [--sweep=FIELD=A,B ...]
                      [--dry_run] [--scheduler=ADDRESS]

{_CONFIG}
  --sweep           adds a field to the grid
  --dry_run         only shows how the data are read, lists the runs, and estimates what they need
  --scheduler       hands the runs to a Dask cluster

Example:
  pacbayes sweep --config=quickstart --workdir=runs/scales --sweep=prior.scale=0.01,0.03,0.1""",
    "gp": f"""\
Computes the function-space bound from a network's Gaussian-process kernel.

Usage: pacbayes gp [--config=CONFIG] --workdir=DIR [--config.FIELD=VALUE ...] [--dry_run]

{_CONFIG}
  --dry_run         only shows how the data are read, and estimates the memory and disk

Example:
  pacbayes gp --config=gp_mnist --workdir=runs/gp --config.data.train_size=1000""",
    "certify": """\
Certifies a predictor that you already have, on examples that it never saw.

Usage: pacbayes certify --workdir=DIR --input=FILE --label=COLUMN --prediction=COLUMN [OPTION ...]
       pacbayes certify --workdir=DIR --input=FILE --label=COLUMN --score=COLUMN [OPTION ...]
       pacbayes certify --workdir=DIR --input=FILE --label=COLUMN --model=FILE.onnx [OPTION ...]
       pacbayes certify --workdir=DIR --copy_of=RUN --model=FILE.onnx [OPTION ...]

  --workdir         the folder of the result and its page
  --input, --label  a table or an .npz file, and the column of its labels
  --prediction      the column of the predicted labels, or of a regression's numbers
  --score           the column of the positive class's probability
  --model           an ONNX file, which gets the other columns but those in --ignore
  --copy_of         the run that --model was quantised or fine-tuned from; its held-out examples are used
  --positive        the class that sensitivity and precision are about
  --at_least        a required rate, such as sensitivity=0.9. sensitivity, specificity, precision and npv
                    choose a threshold; accuracy abstains on unsure examples; coverage gives an interval
  --threshold       a threshold that you fixed without these examples; for --score it is 0.5 by default
  --group           the column that says which rows belong together, such as the patient
  --by              the column of the subgroups that get rates of their own
  --confidence      the probability with which all the limits hold together; 0.95 by default
  --num_predictors  how many predictors or requirements you compare on these examples
  --task, --max_error, --classes, --independent, --ignore, --header, --decimal, --separator, --date_order
                    as the fields of data in docs/reference/config.md

Example:
  pacbayes certify --workdir=runs/model --input=held_out.csv --label=status --score=risk --positive=sick \\
      --at_least=sensitivity=0.9""",
    "report": """\
Writes tables, plots and a page for a reviewer, of a run or a sweep.

Usage: pacbayes report --workdir=DIR

The work need not be finished. All goes to DIR/report/, where certificate.html is one self-contained page.

Example:
  pacbayes report --workdir=runs/scales""",
    "verify": f"""\
Checks a stated certificate against its folder and the data.

Usage: pacbayes verify --workdir=DIR [--config=CONFIG]

{_SUPPLIED}
  --config.data.independent, --config.model.pretrained
                    your word on a stored run whose examples look dependent, or whose weights look trained

The exit status is 0 only if the certificate stands. No code or pickle in the folder is run.

Example:
  pacbayes verify --workdir=runs/quickstart""",
    "predict": f"""\
Labels new examples by a certified predictor, as CSV on standard output.

Usage: pacbayes predict --workdir=DIR --input=FILE [--config=CONFIG] [--predictor=NAME] [--probabilities]
                        [--seed=N]

{_SUPPLIED}
  --input           a table in any format that train reads, an .npz or .npy file, an image or a folder of them
  --predictor       network, the run's one fixed network (the default, if it has one); stochastic, which
                    draws fresh weights for each example; or one that is not certified: mean or ensemble.
                    A function-space run has particle (the default), and mean, which is not certified
  --probabilities   adds a column for each class
  --seed            makes the weight draws repeatable

Example:
  pacbayes predict --workdir=runs/mine --input=new.csv > labels.csv""",
    "export": f"""\
Writes the certified fixed network as an ONNX file, with its classes and its statement.

Usage: pacbayes export --workdir=DIR --output=FILE.onnx [--config=CONFIG] [--encoded]

{_SUPPLIED}
  --output          the file to write
  --encoded         a table's file takes one array of encoded rows, for a runtime that has no strings

The file takes a batch of inputs as they were given, such as uint8 images or a table's raw columns, and
gives logits. A certified threshold is built in: see docs/guides/export.md. It is written only if it makes the
certified errors on the bound examples, so the run's data must be at hand.
It needs the export extra. With an encoder, the file holds the head alone, and takes the encoder's features.

Example:
  pacbayes export --workdir=runs/quickstart --output=digits.onnx""",
    "selftest": """\
Checks the product on this machine's devices against references in NumPy, and times it.

Usage: pacbayes selftest

It needs no download and no extra. The exit status is 1 if a check fails.
Paste its output into a bug report.""",
}


def usage(command: str) -> str:
    if command in _COMMANDS:
        return _COMMANDS[command]
    listing = "\n".join(f"  pacbayes {name:9}{text.splitlines()[0]}" for name, text in _COMMANDS.items())
    return f"""\
Train probabilistic networks, and prove upper bounds on their error.

{listing}

Each has its own --help. Example:
  pacbayes train --config=quickstart --workdir=runs/quickstart

Exit status: 0 success, 2 bad input, 1 any other failure."""
