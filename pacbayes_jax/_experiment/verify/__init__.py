"""`pacbayes verify`: checks a stated bound against its folder and the data, trusting neither."""
