"""The server's files: `ctx.files`, `tt.load` and `tt.save`."""
