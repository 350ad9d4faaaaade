"""These are the checks of `oarlock doctor`. None of them changes anything."""
