from sot.launcher import main

main()
