"""How a request carries its token: headers, cookies and single sign-on."""
