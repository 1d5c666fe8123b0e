from bundler.cli import main

main(prog_name="model-bundler")
