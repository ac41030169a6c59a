"""Running a workflow's code against its history. Nothing here reads or writes Redis."""
