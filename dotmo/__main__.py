from dotmo.cli.main import program

raise SystemExit(program())
