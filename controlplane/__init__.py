"""The Django project and composition root: commands build the parts here and run them."""
