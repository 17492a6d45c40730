"""Starting Flower and Ray as child processes, sized to the machine."""
