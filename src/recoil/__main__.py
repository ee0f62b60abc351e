from recoil.cli.main import main

main()
