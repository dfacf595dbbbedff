from tools.benchmarks.harness import main

main()
