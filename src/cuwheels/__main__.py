from cuwheels import cli

cli.main()
