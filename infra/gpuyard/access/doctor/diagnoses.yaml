# Add your own diagnoses here. gpuyard's are in known/, by topic, and have the same fields.
#
# wordings   what another program prints: regular expressions in lower case, one a line. Case, quotes, colours, escapes
#            and line breaks in the text do not count, and ` ... ` stands for up to 300 characters
# pattern    instead, one regular expression for the text exactly as printed. A line that it matches goes to no other entry
# sources    where a live stack is searched for these: event, status, log or sidecar (FUSE's log). With only pulumi, it
#            is not. Text that is given to `doctor --log`, or that Pulumi printed, is searched for every entry
# facts      names of the things that gpuyard works out itself, in evidence.py
# env        the entry applies only to a pod whose `env` sets this variable, which is then {value}
# cause, fix and key can use named groups, a fact's values, {stack}, {workload} and {namespace}. Of `[[a|b]]`, the first
#            part whose values are all known is printed, or none
#            A team's member is told to pass the fix on to the administrator, unless for_members.yaml has one for them
# key        the stack key to change. `pod.`, `pool.`, `workload.` and `volumes.NAME.` are completed where that is known
# volumes    the kinds of volume that `volumes.NAME.` can be; the default is all
# state      broken (the default), waiting, warning or unknown. `gpuyard run` gives up on a job that stays broken, so
#            what can pass by itself is waiting
# vagueness  an entry is left out when a less vague one applies to the same workload; the default is 0
# hides      names of other entries that are left out when this one applies
