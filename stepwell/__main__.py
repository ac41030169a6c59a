from stepwell.cli import main

main(prog_name="stepwell")
