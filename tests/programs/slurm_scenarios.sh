#!/bin/bash
# Prints what Slurm's commands answer, on an idle cluster that has the partition `main`, with n1 and n2 of
# two CPUs and 4 GiB each. Real Slurm and Fairing must give the same transcript.
# shellcheck disable=SC2016 # The lines are for eval, and for the jobs.
set -u
export LC_ALL=C SBATCH_PARTITION=main SLURM_PARTITION=main SALLOC_PARTITION=main

mask() {
    sed -E -e 's/[0-9]{4}-[0-9-]{5}T[0-9:]{8}/DATE/g' -e "s|$PWD|FOLDER|g"
}

# Standard output and the status. Errors are worded for people, so only their presence counts.
show() {
    echo "\$ $1"
    eval "$1" >stdout 2>stderr
    echo "[exit $?]$(grep -q . stderr && echo ' [stderr]')"
    mask <stdout
}

until_shown() {
    until [[ $(eval "$1") == "$2" ]]; do sleep 0.1; done
}

# Slurm frees a job's CPUs a little after its command has returned, and the next would say that it waits.
when_idle() {
    until_shown 'squeue -h' ''
    show "$1"
}

variables() {
    local name
    for name; do echo -n " $name=\${SLURM_$name-}"; done
}

job=$(variables JOB_ID JOB_NAME JOB_NODELIST JOB_NUM_NODES JOB_PARTITION JOB_CPUS_PER_NODE NTASKS NPROCS NNODES \
    TASKS_PER_NODE NTASKS_PER_NODE CPUS_PER_TASK CPUS_ON_NODE MEM_PER_NODE MEM_PER_CPU SUBMIT_DIR PROCID NODEID)
step=$(variables PROCID LOCALID NODEID GTIDS NTASKS NNODES STEP_ID STEP_NODELIST STEP_NUM_TASKS STEP_TASKS_PER_NODE)
array=$(variables ARRAY_JOB_ID ARRAY_TASK_ID ARRAY_TASK_MIN ARRAY_TASK_MAX ARRAY_TASK_STEP ARRAY_TASK_COUNT)
printf '#!/bin/sh\necho%s\n' "$job" >job.sh
printf '#!/bin/sh\necho%s $SLURMD_NODENAME\n' "$step" >step.sh
printf '#!/bin/sh\n#SBATCH -J "a b" # note\n#SBATCH -t 1:00:00 --mem=100\nuntil [ -e go ]; do sleep 0.1; done\n' >wait.sh
printf '#!/bin/sh\n#SBATCH --bogus\n' >bad.sh
echo true >plain.sh
chmod +x step.sh

show 'sinfo -p main; sinfo -p main -N; sinfo -p main -s; sinfo -p main -N -l | tail -n +2'
show 'sinfo -p main -o "%P %G %l %p %c %m"'
show 'scontrol show hostnames "n[01-03,7]"; scontrol show hostlist n01,n02,n03,n7'
show squeue
for options in '--bogus job.sh' bad.sh '-t soon job.sh' plain.sh missing.sh; do
    show "sbatch $options"
done
for line in 'squeue -j 99999' 'squeue -j 99998,99999' 'scontrol show job 99999' 'scancel 99999' scancel 'scancel abc'; do
    show "$line"
done

when_idle 'sbatch --wait -N2 -n4 --mem=100 job.sh; cat slurm-1.out'
when_idle 'sbatch --wait --parsable -N2 --ntasks-per-node=1 -c2 --mem-per-cpu=50 -J x -o %x-%3j job.sh; cat x-002'
when_idle 'sbatch --wait -w n2 -o out job.sh; cat out'
when_idle 'sbatch --wait --wrap "exit 3" 2>/dev/null'
when_idle 'sbatch --wait -N2 -n4 -o out --wrap "srun ./step.sh | sort; srun -N1 -n1 -w n2 ./step.sh 2>/dev/null"; cat out'
when_idle 'X=a,b Y=1 sbatch --wait --export=X,Z=2 -o out --wrap "echo \$X/\$Y/\$Z"; cat out'
when_idle 'srun -l -N2 -n4 ./step.sh | sort'
when_idle 'srun -N2 sh -c "[ \$SLURM_PROCID = 0 ] || exit 7; echo finished"'
when_idle 'srun -N2 -o rank-%t echo a; cat rank-0 rank-1'
when_idle 'srun sh -c "kill -KILL \$\$"'
when_idle 'srun nosuchprogram'
when_idle 'salloc -N2 srun printenv SLURMD_NODENAME | sort'

when_idle 'sbatch -N2 wait.sh'
until_shown 'squeue -h -o %t' R
show 'sbatch -J big -N2 -n4 wait.sh; sbatch -J after -d afterok:13 wait.sh; sbatch -J held -H wait.sh'
until_shown 'squeue -h -j 14,15 -o %r | xargs' 'Resources Dependency'
show 'squeue | sed -E "s/0:[0-9]{2}/TIME/"'
show 'squeue -o "%i|%A|%j|%T|%t|%l|%D|%C|%m|%N|%B|%r|%E|%P|%u|%K|%F|%Z|%o|%k|%V" -j 13,15,16'
show 'squeue -O JobArrayID,StateCompact,Reason:.12,NumTasks:6 -t PD --me'
show 'squeue -h -t all -j 1,4 -S i -o "%i %t %T %r"'
show 'sinfo -p main -o "%P %t %C %F %N"'
show 'scontrol show job 13 | grep -oE "(JobId|JobState|Reason|ExitCode|TimeLimit|NodeList|BatchHost|NumCPUs|StdOut)=\S*"'
show 'scontrol update JobId=16 TimeLimit=30 Name=renamed; squeue -h -j 16 -o "%j %l"'
show 'scancel --name big; scancel 15 16'
touch go
until_shown 'squeue -h' ''
show 'squeue -h -t all -j 13,14,15,16 -S i -o "%i %t"'

# Last, since Slurm's array tasks use up ids.
show 'sbatch -H --array=1-10%2 job.sh; squeue -o "%i %F %K %t"; squeue -hr -o %i | sort'
show 'scancel 17'
show "sbatch --wait -Q --array=1-5:2 -o array-%a --wrap 'echo$array'; cut -d' ' -f2- array-3"
