"""Each of these modules does the work of one `oarlock repo` command."""
