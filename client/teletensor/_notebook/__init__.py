"""What people look at: displays of handles, contexts and functions, previews and cost reports.

Only `extension` needs IPython. Each display's module loads at its first use.
"""
