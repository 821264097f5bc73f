from steadyrun.cli import main

main()
