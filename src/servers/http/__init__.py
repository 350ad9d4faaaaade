"""This package is `oarlock serve`, which offers sessions over HTTP."""
