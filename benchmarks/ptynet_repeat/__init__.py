"""The parts of ptynet_paper.py."""
