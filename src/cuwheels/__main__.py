from cuwheels.cli import main

main()
