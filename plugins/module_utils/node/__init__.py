"""The machine itself: its folders, processes, tools and detached jobs."""
