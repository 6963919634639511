"""What happens when the compiler fails: the program is shrunk, and written to a file that is safe to share."""
