"""This package talks to models, over each wire API that config/apis.py lists.

An API's folder has an encoder, which builds requests, and a decoder, which reads replies. Neither
does any I/O. `streaming.StreamingModel` joins them to the HTTP client.
"""
