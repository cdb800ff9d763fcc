# For Snakemake's cluster-generic executor with qsub.


rule joined:
    input:
        expand("part{number}", number=[1, 2]),
    output:
        "joined",
    shell:
        "cat {input} >{output}"


# Each part waits for the other, so they need both hosts.
rule part:
    output:
        "part{number}",
    threads: 2
    shell:
        "touch {output}.up; await part1.up; await part2.up; echo $HOSTNAME $NSLOTS >{output}"


rule failing:
    shell:
        "exit 3"


rule endless:
    shell:
        "touch endless.up; sleep 600"
