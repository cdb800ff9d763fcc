#!/usr/bin/env bash
# Uses Grid Engine's commands on an empty cluster with one host, localhost, of four slots, and prints
# what they say. Times, loads and priorities are masked, so that any two such clusters should agree.
# shellcheck disable=SC2016
set -u

mask() {
    sed -E -e 's|[0-9]{2}/[0-9]{2}/[0-9]{4} [0-9:]{8}|MM/DD/YYYY hh:mm:ss|' \
        -e 's|[0-9-]{10}T[0-9:]{8}|YYYY-MM-DDThh:mm:ss|' \
        -e 's|[A-Z][a-z]{2} [A-Z][a-z]{2} [ 0-9]{2} [0-9:]{8} [0-9]{4}|TIME|' \
        -e 's|\b0\.[0-9]{5}\b|0.PRIOR|g' \
        -e 's|(BIP +[0-9/]+ +)[-0-9.NA]+ +|\1LOAD |' \
        -e 's|^(all\.q) +[-0-9.NA]+ |\1 LOAD |' \
        -e '/<load(_avg)?>/d' \
        -e "s#root@(localhost|$HOSTNAME)#root@HOST#" \
        -e "s|$PWD|HERE|g"
}

show() {
    echo "\$ $1"
    bash -o pipefail -c "$1" >stdout 2>stderr
    local status=$?
    mask <stdout
    mask <stderr | sed 's/^/[stderr] /'
    echo "[exit $status]"
}

await() { until eval "$1" >/dev/null 2>&1; do sleep 0.1; done; }
running() { await "[[ \$(qstat -s r | grep -c ' r ') == $1 ]]"; }
empty() { await '[[ -z $(qstat) ]]'; }

# The fields that Fairing has a counterpart for. The second function also waits for the record.
details() { show "qstat -j $1 | grep -E '^(=|job_n|sub|owner|[ug]id|account|cwd|merge|notify|prio|script|parallel|jid_pred|job-array|maximum)'"; }
account() {
    await "qacct -j $1"
    show "qacct -j $1 | grep -E '^(=|qname|hostname|group|owner|project|depart|job|taskid|account|priority|.*_time |granted|slots|failed|category|exit)'"
}

printf '#!/bin/sh\nexec sleep 600\n' >sleep.sh
printf '#!/bin/sh\necho out "$@"; echo err >&2; exit "${STATUS:-0}"\n' >say.sh
printf '#!/bin/sh\n#$ -N fromscript -cwd\ntrue\n#$ -j y -pe smp 2\n#$ -l h_rt=0:10:0\n#$ -p -10\nsleep 600\n' >directives.sh
cat >env.sh <<'END'
#!/bin/sh
for name in HOSTNAME JOB_ID JOB_NAME NHOSTS NQUEUES NSLOTS PE QUEUE REQNAME REQUEST RESTARTED \
    SGE_ACCOUNT SGE_CELL SGE_CWD_PATH SGE_O_WORKDIR SGE_STDERR_PATH SGE_STDIN_PATH SGE_STDOUT_PATH \
    SGE_TASK_FIRST SGE_TASK_ID SGE_TASK_LAST SGE_TASK_STEPSIZE LOGNAME USER GIVEN AMBIENT; do
    echo "$name=$(printenv $name)"
done
[ -d "$TMP" ] && [ "$0" = "$JOB_SCRIPT" ] && echo sound
[ -z "$PE_HOSTFILE" ] || cat "$PE_HOSTFILE"
END
export AMBIENT=here HOME=$PWD

tour() { for command; do show "$command"; done; }

tour qstat 'qstat -xml' 'qstat -f' 'qstat -g c' 'qconf -sql' 'qconf -spl' 'qconf -sel' qselect 'qselect -qs d' 'qhost | head -3'

tour 'qsub -cwd sleep.sh' 'qsub -terse -cwd -N a_rather_long_job_name sleep.sh'
running 2
tour 'qsub -cwd -t 1-10 -N arr sleep.sh'
running 4
tour 'qsub -terse -cwd -t 2-21:3 -tc 2 sleep.sh' 'qsub -h -cwd -N held sleep.sh' 'qsub -cwd -b y /bin/sleep 600' \
    'qsub -cwd -hold_jid 1 -N after sleep.sh' 'echo sleep 600 | qsub -cwd' 'qsub directives.sh one two'
tour qstat "qstat -u '*' -f" 'qstat -u nobody' 'qstat -s r' 'qstat -s p' 'qstat -s h' 'qstat -s rs' 'qstat -g d' \
    'qstat -g c' 'qstat -g c -xml' 'qstat -r' 'qstat -xml' 'qstat -f -xml' 'qstat -r -xml' 'qstat -q all.q -s r' \
    'qstat -F slots,arch -s r' 'qhost -F arch | tail -n +5' \
    'qhost -q -j | tail -n +5' 'qhost -j | tail -n +5'
tour 'qstat -ext -s p' 'qstat -ext -xml -s p' 'qstat -ext -f -s p' 'qstat -pri' 'qstat -pri -xml' 'qstat -t' 'qstat -qs d'
for job in 1 arr 4 7 9; do details "$job"; done

tour 'qhold 6' 'qstat -s h' 'qrls 6' 'qalter -N renamed 5' 'qalter -p -5 5' 'qalter -l h_rt=60 5' 'qmod -sj 1'
await 'qstat -s s | grep " s "'
tour 'qstat -s s' 'qmod -usj 1' 'qmod -d all.q' 'qmod -d all.q@localhost'
running 4
tour 'qstat -f -s r' 'qstat -g c' 'qdel 3 -t 5-7' 'qdel 3.9-10' 'qstat -s p' 'qdel 6' 'qdel 7,8 9' 'qdel renamed' \
    'qdel 4' 'qdel 3' 'qdel 1' 'qdel 2' 'qmod -e all.q' 'qmod -e all.q'
empty
# Fairing sends TERM before KILL.
account 1 | grep -v ^exit_status

tour 'qsub -cwd -sync y say.sh a "b c"' 'tail say.sh.[oe]10' 'qsub -cwd -sync y -terse -v STATUS=3 say.sh' \
    'qsub -cwd -sync y -t 1-3 -tc 1 -j y say.sh | sort' 'ls say.sh.?12.*' \
    'qsub -cwd -sync y -b y nosuchcommand' "qsub -cwd -sync y -b y -o words -N words echo 'a  b' '\$JOB_ID'" 'cat words' \
    "mkdir logs; qsub -cwd -sync y -o logs -e 'logs/\$JOB_NAME-\$JOB_ID-\$TASK_ID' say.sh" 'ls logs' \
    'for _ in 1 2; do qsub -cwd -sync y -j y -o twice say.sh; done' 'cat twice'
account 10
account 11
await '[[ $(qacct -j 12 | grep -c taskid) == 3 ]]'
account 12

for options in '' '-V -A books' '-t 3-4:5 -v GIVEN=a=b' '-pe smp 2' '-pe mpi 4 -i say.sh'; do
    tour "rm -f env.out; qsub -cwd -sync y -j y -o env.out $options env.sh" 'cat env.out'
done

tour 'qsub -cwd -pe mpi 3 sleep.sh'
running 1
tour qstat 'qstat -g t' 'qstat -r' 'qdel sleep.sh'
empty

# These come last, because Grid Engine spends an id on some of the jobs that it refuses.
for options in '-N 1abc' '-t 0-3' '-bogus' '-pe nope 2' '-q no.q' '-l nosuch=1'; do show "qsub $options say.sh"; done
tour 'qsub nosuch.sh' 'qsub </dev/null' 'qdel 999' 'qhold 999' 'qrls 999' 'qalter -N x 999' 'qstat -j 999' \
    'qstat -j 1' "qstat -j 999 -xml | tr -d ' '" 'qacct -j 999' 'qmod -d no.q'
