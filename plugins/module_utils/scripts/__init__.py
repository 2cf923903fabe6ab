"""Files that run in another interpreter than the node's own. Nothing imports them, and they import no sibling."""
