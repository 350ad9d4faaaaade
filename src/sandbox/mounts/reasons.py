"""These are the reasons for a mount or guard that more than one module gives or recognizes."""

GIT_FOLDER = "the host's git obeys what is in .git"
LOGS = "it holds this session's logs"
OWN_FILES = "Oarlock's own files are never shown"
POLICY_FILE = "it is the policy file"
PRIVATE = "private to this sandbox"
PROTECTED = "it is protected in this run"
READ_ONLY_RUN = "the workspace is read-only in this run"
