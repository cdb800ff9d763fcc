#!/bin/sh
# Tells Snakemake how a job is doing. Unlike most such scripts, it need not wait for qacct.
if qstat -j "$1" >/dev/null 2>&1; then
    echo running
else
    qacct -j "$1" | awk '$1 == "exit_status" { print $2 == 0 ? "success" : "failed" }'
fi
