from pulumi_gpuyard import main

main()
